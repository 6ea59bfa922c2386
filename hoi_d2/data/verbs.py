"""A vocabulary from typed phrases such as "pet dog, push cart"."""

from collections.abc import Collection, Sequence

from hoi_d2.data.builtin import parse_action
from hoi_d2.errors import HOIError
from hoi_d2.structures import Action, Vocabulary, name_key

MAX_PHRASES = 2000
_ARTICLES = {"a", "an", "the"}


def vocabulary_from_phrases(
    phrases: str | Sequence[str], known: Vocabulary, unfindable: Collection[str] = ()
) -> Vocabulary:
    """
    Each phrase is a verb of one or more words, then one of `known`'s objects.

    Args:
        phrases: a list, or one text with commas or line ends between them.
        unfindable: objects of `known` that its detector cannot find.
    """
    listed = phrases.replace("\n", ",").split(",") if isinstance(phrases, str) else phrases
    listed = [phrase.strip() for phrase in listed if phrase.strip()]
    if not 0 < len(listed) <= MAX_PHRASES:
        raise HOIError(f'Give from 1 to {MAX_PHRASES} phrases, such as "pet dog, ride bicycle".')
    actions: dict[Action, int] = {}
    combinations = []
    for phrase in listed:
        action, object_class = _parse(phrase, known, unfindable)
        combinations.append((actions.setdefault(action, len(actions)), object_class))
    return Vocabulary(known.objects, tuple(actions), tuple(dict.fromkeys(combinations)))


def _parse(phrase: str, known: Vocabulary, unfindable: Collection[str]) -> tuple[Action, int]:
    words = name_key(phrase).split("_")
    # The longest name wins: "eat hot dog" is not about a dog.
    for start in range(len(words)):
        object_class = known.find_object("_".join(words[start:]))
        if object_class is not None and known.objects[object_class] not in unfindable:
            break
    else:
        findable = ", ".join(sorted(set(known.objects) - set(unfindable)))
        raise HOIError(f"{phrase!r} does not end in an object that the detector finds: {findable}.")
    verb = [word for word in words[:start] if word not in _ARTICLES]
    if not verb:
        raise HOIError(f'{phrase!r} has no verb. Write it like "hold {phrase}".')
    action = parse_action(" ".join(verb))
    action = Action(name_key(action.verb), action.role)
    index = known.find_action(*action)
    return action if index is None else known.actions[index], object_class
