"""Typed phrases such as "petting a dog; playing the guitar", in the terms of a model."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from hoi_d2.data import english
from hoi_d2.data.builtin import parse_action
from hoi_d2.data.english import Clause
from hoi_d2.data.translate import spoken_verb
from hoi_d2.errors import HOIError
from hoi_d2.structures import NO_INTERACTION, NO_OBJECT, Action, Vocabulary, name_key

MAX_PHRASES, MAX_LENGTH = 2000, 200
_SEPARATORS = re.compile("[,;\r\n\uff0c\uff1b\u3001\u2028]")
# What people call the classes of COCO.
_OTHER_NAMES = {
    "person": "someone somebody people man woman boy girl child kid baby friend",
    "airplane": "plane aeroplane",
    "baseball bat": "bat",
    "bicycle": "bike cycle",
    "boat": "canoe kayak rowboat",
    "cell phone": "phone cellphone smartphone mobile iphone",
    "couch": "sofa",
    "cup": "mug",
    "dining table": "table",
    "dog": "puppy",
    "cat": "kitten",
    "donut": "doughnut",
    "hair drier": "hairdryer",
    "handbag": "purse",
    "backpack": "rucksack",
    "horse": "pony",
    "hot dog": "hotdog",
    "motorcycle": "motorbike moped",
    "refrigerator": "fridge",
    "skis": "ski",
    "sports ball": "ball",
    "suitcase": "luggage",
    "tennis racket": "racket racquet",
    "tie": "necktie",
    "truck": "lorry",
    "tv": "television",
}
_CLASS_OF = {name: own for own, names in _OTHER_NAMES.items() for name in names.split()}
_VERB_SYNONYMS = {
    **dict.fromkeys(["ride on", "ride in"], "ride"),
    **dict.fromkeys(["stroke", "pat"], "pet"),
    **dict.fromkeys(["fix", "mend"], "repair"),
    **dict.fromkeys(["embrace", "cuddle"], "hug"),
    **dict.fromkeys(["speak on", "chat on", "call on"], "talk on"),
    **{"drink from": "drink with", "work on": "type on", "lay on": "lie on", "sit in": "sit on"},
    **{"slice": "cut", "toss": "throw"},
}
# Nouns that name no thing in the picture, as in "taking a photo" or "playing tennis".
_NO_THING = english.word_set(
    "photo photograph picture selfie video game match race sport tennis golf soccer rugby hockey "
    "cricket yoga karate trick stunt speech music song nap walk break rest call look turn exercise "
    "homework air distance"
)
# Typed alone, these names of objects are meant as verbs.
_ALSO_VERBS = english.word_set("ski skis skateboard snowboard bike cycle kayak canoe")


@dataclass(frozen=True)
class Phrase:
    """
    Attributes:
        text: as it was typed.
        action: spelt as the model spells it, if it has such a verb.
        object: a class of the model, some other thing, or empty.
        trained: the model's action that means the same with this object, if it has one.
    """

    text: str
    clause: Clause
    action: Action
    object: str
    trained: int | None


def read_phrases(
    phrases: str | Sequence[str], known: Vocabulary, unfindable: Collection[str] = ()
) -> list[Phrase]:
    """
    Args:
        phrases: a list, or one text with commas, semicolons or line ends between them.
        unfindable: objects of `known` that its detector cannot find.
    """
    listed = _SEPARATORS.split(phrases) if isinstance(phrases, str) else phrases
    texts = dict.fromkeys(filter(None, (text.strip().strip("\ufeff") for text in listed)))
    if not 0 < len(texts) <= MAX_PHRASES:
        raise HOIError(f'Give from 1 to {MAX_PHRASES} phrases, such as "pet dog, play guitar".')
    reader = _Reader(known, unfindable)
    return [reader.read(text) for text in texts]


def phrase_vocabulary(phrases: Sequence[Phrase], known: Vocabulary) -> Vocabulary:
    """One action for each phrase. Objects that `known` lacks follow its own."""
    new = [p.object for p in phrases if p.object and known.find_object(p.object) is None]
    objects = (*known.objects, *dict.fromkeys(new))
    classes = {name: index for index, name in enumerate(objects)} | {"": NO_OBJECT}
    combinations = tuple((row, classes[phrase.object]) for row, phrase in enumerate(phrases))
    actions, texts = zip(*((phrase.action, phrase.text) for phrase in phrases), strict=True)
    return Vocabulary(objects, actions, combinations, texts)


def _gist(clause: Clause) -> Clause:
    return clause._replace(noun=tuple(map(english.singular, clause.noun)))


class _Reader:
    def __init__(self, known: Vocabulary, unfindable: Collection[str]) -> None:
        self.known, self.unfindable = known, unfindable
        self.activities = {
            words: index
            for index, (verb, role) in enumerate(known.actions)
            if role is None and known.valid[index, NO_OBJECT]
            if (words := tuple(english.split_words(verb)))
        }
        # These also match in other words: "washes dishes" for "washing_the_dishes".
        self.gists: dict[Clause, int] = {}
        for words, index in self.activities.items():
            self.gists.setdefault(_gist(english.parse(words)), index)

    def read(self, text: str) -> Phrase:
        if len(text) > MAX_LENGTH:
            raise HOIError(f"{text[:40]!r}... is over {MAX_LENGTH} characters long.")
        words = english.split_words(text)
        if own := self._in_own_names(text, words):
            return own
        if word := english.negation(words):
            raise HOIError(
                f"{text!r} has {word!r}, and the model cannot see that something is absent. Ask "
                "for the opposite, and take the people whose score is low."
            )
        is_object = self._find("_".join(words)) and name_key(text) not in _ALSO_VERBS
        if is_object or not any(character.isalpha() for word in words for character in word):
            raise HOIError(f'{text!r} has no verb. Write it like "hold {text}".')
        clause = english.parse(words)
        name, modifiers = self._object(clause.noun)
        if self._find(name) and not name.endswith("s"):
            clause = clause._replace(noun=(*clause.noun[:-1], english.singular(clause.noun[-1])))
        verb = " ".join([clause.verb, *clause.particles * bool(clause.noun)])
        # A classifier for "ride horse" says nothing about a brown horse, or a beach.
        is_plain = not (modifiers or clause.rest or clause.subject)
        trained = self._trained_action(verb, name) if is_plain else None
        if (activity := self.gists.get(_gist(clause))) is not None:
            return Phrase(text, clause, self.known.actions[activity], "", activity)
        return Phrase(text, clause, self._spelt(Action(name_key(verb))), name, trained)

    def _in_own_names(self, text: str, words: list[str]) -> Phrase | None:
        """An action, with its object if any, as the model lists them. They need not be English."""
        if (activity := self.activities.get(tuple(words))) is not None:
            return Phrase(text, english.parse(words), self.known.actions[activity], "", activity)
        for cut in range(1, len(words)):
            index = self.known.find_action(*parse_action(" ".join(words[:cut])))
            if index is not None and (name := self._find("_".join(words[cut:]))):
                action = self.known.actions[index]
                verb, *particles = spoken_verb(action).split()
                if name_key(action.verb) == NO_INTERACTION:
                    verb, particles = "stand", ["near"]
                clause = Clause(english.infinitive(verb), tuple(particles), tuple(words[cut:]))
                trained = index if self._goes_with(index, name) else None
                return Phrase(text, clause, action, name, trained)
        return None

    def _find(self, name: str) -> str:
        """The class that the detector has for a name, or an empty text."""
        for spelling in (name, _CLASS_OF.get(name, "")):
            index = self.known.find_object(spelling)
            if index is not None and self.known.objects[index] not in self.unfindable:
                return self.known.objects[index]
        return ""

    def _object(self, noun: Sequence[str]) -> tuple[str, Sequence[str]]:
        """The name to box, and the words before it. The longest wins: a hot dog is no dog."""
        for start in range(len(noun)):
            for last in (noun[-1], english.singular(noun[-1])):
                if name := self._find("_".join([*noun[start:-1], last])):
                    return name, noun[:start]
        if not noun or english.singular(noun[-1]) in _NO_THING:
            return "", ()
        index = self.known.find_object(name := " ".join(noun))
        return name if index is None else self.known.objects[index], ()

    def _goes_with(self, action: int, name: str) -> bool:
        return bool(self.known.valid[action, self.known.find_object(name)])

    def _trained_action(self, verb: str, name: str) -> int | None:
        wordings, found = (verb, _VERB_SYNONYMS.get(verb)), self._find(name)
        for index, action in enumerate(self.known.actions):
            if spoken_verb(action) in wordings and found and self._goes_with(index, found):
                return index
        return None

    def _spelt(self, action: Action) -> Action:
        index = self.known.find_action(*action)
        return action if index is None else self.known.actions[index]
