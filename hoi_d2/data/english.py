"""The English that phrases need: splitting one into its parts, and wording a caption from them."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import dropwhile, takewhile
from typing import NamedTuple

import lemminflect


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_DETERMINERS = word_set("a an the some any his her their my our your its one's")
_ANYBODY = word_set("person people someone somebody anyone anybody he she they")
_SUBJECTS = _ANYBODY | word_set(
    "man men woman women boy boys girl girls child children kid kids baby lady guy worker workers"
)
_AUXILIARIES = word_set("to who that is are was were")
_PREPOSITIONS = word_set(
    "about across against along and around at away back behind beside between by down for from in "
    "inside into near next of off on onto or out outside over through to together under up "
    "while with"
)
_NEGATIONS = word_set("not no non never without nobody none nothing neither nor cannot isnt doesnt")


class Clause(NamedTuple):
    """
    "A man gently puts on the red hat in a shop" has the subject "man", the verb "put", the
    particles "on", the noun "red hat" and the rest "in shop". Only the verb is never empty.
    """

    verb: str
    particles: tuple[str, ...] = ()
    noun: tuple[str, ...] = ()
    rest: tuple[str, ...] = ()
    subject: str = ""

    def caption(self) -> str:
        words = [*self.particles, *_with_article(self.noun), *self.rest]
        subject = _with_article([self.subject or "person"])
        return " ".join(["a photo of", *subject, gerund(self.verb), *words])

    def keywords(self) -> str:
        words = [self.subject, gerund(self.verb), *self.particles, *self.noun, *self.rest]
        return " ".join(filter(None, words))


def split_words(text: str) -> list[str]:
    """In lower case, without punctuation and determiners."""
    text = unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")
    words = (word.strip(".!?:\"'\u201c\u201d\u2018\u3002()") for word in re.split(r"[\s_]+", text))
    return [word for word in words if word and word not in _DETERMINERS]


def negation(words: Sequence[str]) -> str | None:
    """The first word, if any, that negates."""
    negating = (w for w in words if w.partition("-")[0] in _NEGATIONS or w.endswith("n't"))
    return next(negating, None)


def parse(words: Sequence[str]) -> Clause:
    """From the words of `split_words`, of which there must be one."""
    subject, *rest = words if words[0] in _SUBJECTS and len(words) > 1 else ["", *words]
    verb, *rest = list(dropwhile(_comes_before_verb, rest)) or rest
    if not rest and _kinds(verb) == {"NOUN"} and not verb.endswith("ing"):
        verb, rest = "do", [verb]  # Such as "yoga".
    particles = list(takewhile(_PREPOSITIONS.__contains__, rest))
    noun = list(takewhile(lambda word: word not in _PREPOSITIONS, rest[len(particles) :]))
    rest = rest[len(particles) + len(noun) :]
    if noun and "ADV" in _kinds(noun[-1]):
        rest.insert(0, noun.pop())
    subject = "" if subject in _ANYBODY else singular(subject)
    return Clause(infinitive(verb), tuple(particles), tuple(noun), tuple(rest), subject)


def _kinds(word: str) -> set[str]:
    return set(lemminflect.getAllLemmas(word))


def _comes_before_verb(word: str) -> bool:
    return word in _AUXILIARIES or _kinds(word) == {"ADV"}


def is_english(word: str) -> bool:
    """Whether the lexicon has the word, or both halves of it, as for "kitesurf"."""
    halves = ((word[:cut], word[cut:]) for cut in range(3, len(word) - 2))
    return bool(_kinds(word)) or any(_kinds(a) and _kinds(b) for a, b in halves)


def infinitive(word: str) -> str:
    known = lemminflect.getAllLemmas(word)
    if "VERB" in known:
        return word if word in known["VERB"] else known["VERB"][0]
    # The lexicon's guess for a word that it lacks is sound only where there is an ending to remove.
    is_inflected = re.fullmatch("[a-z-]{3,}(ing|ed|[^siu]s)", word)
    return lemminflect.getLemma(word, "VERB")[0] if is_inflected else word


def gerund(verb: str) -> str:
    """The -ing form. A word in another script stays as it is."""
    if not re.fullmatch("[a-z-]+", verb):
        return verb
    return lemminflect.getInflection(infinitive(verb), "VBG")[0]


def singular(noun: str) -> str:
    if lemmas := lemminflect.getAllLemmas(noun, "NOUN").get("NOUN"):
        return noun if noun in lemmas else lemmas[0]
    return re.sub("(?<=[^siu])s$", "", noun)


def _with_article(noun: Sequence[str]) -> list[str]:
    if not noun:
        return []
    plurals = lemminflect.getAllInflections(noun[-1], "NOUN").get("NNS", [""])
    if noun[-1] in (plurals[0], *_ANYBODY - {"person"}) or singular(noun[-1]) != noun[-1]:
        return list(noun)
    return ["an" if noun[0][0] in "aeiou" else "a", *noun]
