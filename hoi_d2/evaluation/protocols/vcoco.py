"""V-COCO's official protocol: agent AP, and role AP in two scenarios."""

from dataclasses import replace

import numpy as np

from hoi_d2.data.annotations import Annotations
from hoi_d2.data.builtin import AGENT, POINT, vcoco_tasks
from hoi_d2.errors import HOIError
from hoi_d2.evaluation.alignment import Alignment
from hoi_d2.evaluation.matching import MIN_OVERLAP, first_claims, nearest_person
from hoi_d2.evaluation.protocols.base import Protocol, Task, Verdicts
from hoi_d2.evaluation.table import Table
from hoi_d2.structures import NO_OBJECT, Action, box_iou
from hoi_d2.structures.boxes import FROM_ZERO_BASED


def _iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """IoU after rounding as the official code does: to float32, in its inclusive convention."""
    rounded = [(boxes - FROM_ZERO_BASED).astype(np.float32) for boxes in (first, second)]
    return box_iou(rounded[0] + FROM_ZERO_BASED, rounded[1] + FROM_ZERO_BASED)


class VcocoProtocol(Protocol):
    """
    A prediction with the role "agent", or with no role, scores a person for a verb. Where the
    predictions have none for verbs with roles, a person's best role score serves.

    Attributes:
        verbs, roles: the classes of the agent task and of the role tasks.
    """

    title = "V-COCO, official rules"

    def __init__(self, annotations: Annotations) -> None:
        super().__init__(annotations)
        annotated = annotations.vocabulary.actions
        self.verbs = list(dict.fromkeys(action.verb for action in annotated))
        self.roles = [action for action in annotated if action.role]
        agents = [Action(verb, role) for role in (AGENT, None) for verb in self.verbs]
        actions = tuple(dict.fromkeys([*annotated, *agents]))
        self.vocabulary = replace(annotations.vocabulary, actions=actions)
        self.verb_of = np.array([self.verbs.index(action.verb) for action in actions], np.int64)
        self.role_of = np.array(
            [self.roles.index(action) if action in self.roles else -1 for action in actions],
            np.int64,
        )
        self._verb_has_roles = np.isin(self.verb_of, self.verb_of[self.role_of >= 0])
        self.derives_agents = True
        self.excused = vcoco_tasks()

        names = [str(action) for action in self.roles]
        not_point = np.flatnonzero([action.key != POINT.key for action in self.roles])
        self.tasks = {}
        for scenario in (1, 2):
            name = f"role_s{scenario}"
            groups = {name: np.arange(len(names)), f"{name}_no_point": not_point}
            self.tasks[name] = Task(f"Role, scenario {scenario}", "vcoco", names, groups)
        self.tasks[AGENT] = Task("Agent", "vcoco", self.verbs, {AGENT: np.arange(len(self.verbs))})

    def prepare(self, alignment: Alignment) -> None:
        super().prepare(alignment)
        is_agent = np.append((self.role_of < 0) & self._verb_has_roles, False)
        is_bare = np.array([*(not action.role for action in self.vocabulary.actions), False])
        vocabularies = {record.vocabulary for record in alignment.found}
        ids = {own: own.ids_in(self.vocabulary)[1] for own in vocabularies}
        self.derives_agents = not any(is_agent[new].any() for new in ids.values())
        for photo, record in enumerate(alignment.found):
            new = ids[record.vocabulary]
            if (needs_role := (is_agent & is_bare)[new]).any():
                rows = np.flatnonzero(needs_role[record.actions] & (record.objects != NO_OBJECT))
                if len(rows):
                    verb = record.vocabulary.actions[record.actions[rows[0]]]
                    raise HOIError(
                        f"{alignment.place(photo, rows[0])}: the object of '{verb}' needs a role, "
                        "'obj' or 'instr'."
                    )

    def agents(self, found: Table) -> Table:
        """The detections of the agent task."""
        is_role = self.role_of[found.actions] >= 0
        if not self.derives_agents:
            return found.select(~is_role)
        keys = found.subjects * len(self.verbs) + self.verb_of[found.actions]
        keys = np.where(is_role, keys, -1 - np.arange(len(found)))
        _, groups = np.unique(keys, return_inverse=True)
        return found.select(first_claims(found.scores, np.arange(len(found)), groups))

    def judge(self, truth: Table, found: Table) -> dict[str, Verdicts]:
        # A detection goes to the nearest person, however far away, and is void if they lack labels.
        people, overlaps = nearest_person(found, truth, self.vocabulary.person, _iou)
        void = np.append(truth.unlabelled, False)[people]
        found = replace(found, scores=found.scores.astype(np.float32))
        people[overlaps < MIN_OVERLAP] = -1

        agents = self.agents(found)
        agents = agents.select(~void[agents.subjects])
        keys = truth.subjects * len(self.verbs) + self.verb_of[truth.actions]
        doers = truth.select(np.sort(np.unique(keys, return_index=True)[1]))
        verbs, truth_verbs = self.verb_of[agents.actions], self.verb_of[doers.actions]
        fits = self._fits(people[agents.subjects], verbs, doers, truth_verbs)
        hits = first_claims(agents.scores, *fits)
        verdicts = {AGENT: Verdicts(agents, verbs, hits, doers, truth_verbs)}

        found = found.select((self.role_of[found.actions] >= 0) & ~void[found.subjects])
        truth = truth.select(self.role_of[truth.actions] >= 0)
        roles, truth_roles = self.role_of[found.actions], self.role_of[truth.actions]
        rows, targets = self._fits(people[found.subjects], roles, truth, truth_roles)
        ours, theirs = found.objects[rows], truth.objects[targets]
        overlapping = _iou(found.boxes[ours], truth.boxes[theirs]) >= MIN_OVERLAP
        for name, accepted in (("role_s1", ours == NO_OBJECT), ("role_s2", True)):
            right = np.where(theirs == NO_OBJECT, accepted, overlapping)
            hits = first_claims(found.scores, rows[right], targets[right])
            verdicts[name] = Verdicts(found, roles, hits, truth, truth_roles)
        return verdicts

    def _fits(
        self, people: np.ndarray, labels: np.ndarray, truth: Table, truth_labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The detections whose person has their label, and the truth row that says so."""
        truth_rows = np.full((len(truth.boxes), len(self.vocabulary.actions)), -1)
        truth_rows[truth.subjects, truth_labels] = np.arange(len(truth))
        targets = truth_rows[people, labels]
        rows = np.flatnonzero(targets >= 0)
        return rows, targets[rows]
