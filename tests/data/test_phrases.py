import pytest
from hypothesis import given
from hypothesis import strategies as st

from hoi_d2.data.builtin import hico_vocabulary, vcoco_pair_vocabulary
from hoi_d2.data.phrases import phrase_vocabulary, read_phrases
from hoi_d2.errors import HOIError

HICO = hico_vocabulary()


def meaning(text, known=HICO):
    (phrase,) = read_phrases([text], known)
    trained = None if phrase.trained is None else str(known.actions[phrase.trained])
    return str(phrase.action), phrase.object, trained


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" Pet a Dog", ("pet", "dog", "pet")),
        ("eat hot_dog", ("eat", "hot dog", "eat")),
        ("eating hot dogs", ("eat", "hot dog", "eat")),
        ("sit on the Dining Table", ("sit_on", "dining table", None)),
        ("tickle cat", ("tickle", "cat", None)),
        ("talk on phone", ("talk_on", "cell phone", "talk_on")),
        ("fixing a bike", ("fix", "bicycle", "repair")),
        ("Playing the guitar.", ("play", "guitar", None)),
        ("looks through a telescope", ("look_through", "telescope", None)),
        ("a woman riding a brown horse on the beach", ("ride", "horse", None)),
        ("hugging someone", ("hug", "person", "hug")),
        ("running fast", ("run", "", None)),
        ("skateboard", ("skateboard", "", None)),
        ("taking a photo", ("take", "", None)),
        ("no_interaction horse", ("no_interaction", "horse", "no_interaction")),
    ],
)
def test_phrases_are_read_as_people_type_them(text, expected):
    assert meaning(text) == expected


@pytest.mark.parametrize("text", ["sitting on a chair", "sit instr chair"])
def test_a_phrase_finds_its_role(text):
    assert meaning(text, vcoco_pair_vocabulary())[1:] == ("chair", "sit instr")


@given(
    st.sampled_from(["", "a person ", "Someone who is ", "to "]),
    st.sampled_from(["ride", "rides", "riding", "rode", "RIDING"]),
    st.sampled_from([" horse", " a horse", " the  Horse", " horses", "\u00a0his horse!"]),
)
def test_every_wording_has_one_caption(before, verb, noun):
    (phrase,) = read_phrases(before + verb + noun, HICO)
    assert phrase.clause.caption() == "a photo of a person riding a horse"
    assert meaning(phrase.text) == ("ride", "horse", "ride")


def test_each_separator_splits_and_each_wording_is_kept():
    typed = "run, Running;ride bike\uff0cride horse\r\n\nplay guitar\uff1b smoke,run,"
    vocabulary = phrase_vocabulary(read_phrases(typed, HICO), HICO)
    assert vocabulary.phrases == (
        "run",
        "Running",
        "ride bike",
        "ride horse",
        "play guitar",
        "smoke",
    )
    assert vocabulary.objects == (*HICO.objects, "guitar")


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("not ride horse", "'not'.*absent"),
        ("isn\u2019t smiling", "absent"),
        ("riding without a helmet", "'without'"),
        ("dog", "no verb"),
        ("the", "no verb"),
        (" , ", "from 1"),
        ("run " * 60, "over 200"),
    ],
)
def test_bad_phrases_are_refused(typed, message):
    with pytest.raises(HOIError, match=message):
        read_phrases(typed, HICO)


@given(
    st.text(max_size=12)
    | st.lists(st.sampled_from(["a", "is", "on", "to", "man", "up", ".", "ing", "s"])).map(" ".join)
)
def test_any_text_is_read_or_refused(text):
    try:
        phrases = read_phrases(text, HICO)
    except HOIError:
        return
    assert len(phrase_vocabulary(phrases, HICO).phrases) == len(phrases)
    assert all(phrase.text in text and phrase.clause.caption() for phrase in phrases)
