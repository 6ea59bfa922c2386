"""V-COCO's official protocol: agent AP, and role AP in two scenarios."""

from dataclasses import replace

import numpy as np

from hoi_d2.data.annotations import Annotations
from hoi_d2.data.builtin import AGENT, POINT, vcoco_tasks
from hoi_d2.errors import HOIError
from hoi_d2.evaluation.alignment import Alignment
from hoi_d2.evaluation.matching import MIN_OVERLAP, best_of_each, first_claims, nearest_box
from hoi_d2.evaluation.protocols.base import Protocol, Task, Verdicts
from hoi_d2.evaluation.table import Table, translation
from hoi_d2.structures import NO_OBJECT, Action, box_iou
from hoi_d2.structures.boxes import FROM_ZERO_BASED


def _iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """IoU after rounding as the official code does: to float32, in its inclusive convention."""
    rounded = [(boxes - FROM_ZERO_BASED).astype(np.float32) for boxes in (first, second)]
    return box_iou(rounded[0] + FROM_ZERO_BASED, rounded[1] + FROM_ZERO_BASED)


class VcocoProtocol(Protocol):
    """
    A prediction with the role "agent", or with no role, scores a person for a verb. If the
    predictions have no such scores for the verbs with roles, each person's best role score is used.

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
        self._verb_of = np.array([self.verbs.index(action.verb) for action in actions], np.int64)
        role_ids = {action: index for index, action in enumerate(self.roles)}
        self._role_of = np.array([role_ids.get(action, -1) for action in actions], np.int64)
        self.ignored_actions = vcoco_tasks()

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
        # Both masks are over the actions, and end with False for the id -1 of an unknown action.
        has_roles = np.isin(self._verb_of, self._verb_of[self._role_of >= 0])
        is_agent = np.append((self._role_of < 0) & has_roles, False)
        needs_role = is_agent & [*(not action.role for action in self.vocabulary.actions), False]
        self._has_agent_scores = False
        for photo, record in enumerate(alignment.found):
            _, ids = translation(record.vocabulary, self.vocabulary)
            self._has_agent_scores = self._has_agent_scores or is_agent[ids].any()
            if needs_role[ids].any():
                wrong = needs_role[ids[record.actions]] & (record.objects != NO_OBJECT)
                if wrong.any():
                    verb = record.vocabulary.actions[record.actions[row := wrong.argmax()]]
                    raise HOIError(
                        f"{alignment.place(photo, row)}: the object of '{verb}' needs a role, "
                        "'obj' or 'instr'."
                    )

    def agent_detections(self, found: Table) -> Table:
        """The detections of the agent task, labelled with positions in `verbs`."""
        is_role = self._role_of[found.labels] >= 0
        if self._has_agent_scores:
            found = found.select(~is_role)
        else:
            # Of a person's role detections only the best for each verb stays. The others all stay.
            by_verb = len(found) + self._person_and_verb(found)
            found = best_of_each(found, np.where(is_role, by_verb, np.arange(len(found))))
        return found.relabel(self._verb_of[found.labels])

    def with_roles(self, table: Table) -> Table:
        """The interactions of the role tasks, labelled with positions in `roles`."""
        return table.relabel(self._role_of[table.labels])

    def _person_and_verb(self, table: Table) -> np.ndarray:
        return table.subjects * len(self.verbs) + self._verb_of[table.labels]

    def judge(self, truth: Table, found: Table) -> dict[str, Verdicts]:
        # A detection belongs to the annotated person whom it overlaps most, however little. It
        # is not scored if that person is unlabelled.
        is_person = truth.classes == self.vocabulary.person
        people, overlaps = nearest_box(found, found.subjects, truth, is_person, _iou)
        scored = ~truth.unlabelled[people]
        found = replace(found, scores=found.scores.astype(np.float32))
        people[overlaps < MIN_OVERLAP] = -1

        agents = self.agent_detections(found)
        agents = agents.select(scored[agents.subjects])
        true_agents = best_of_each(truth, self._person_and_verb(truth))
        true_agents = true_agents.relabel(self._verb_of[true_agents.labels])
        hits = first_claims(agents.scores, *self._match(people, agents, true_agents))
        verdicts = {AGENT: Verdicts(agents, hits, true_agents)}

        found = found.relabel(np.where(scored[found.subjects], self._role_of[found.labels], -1))
        truth = self.with_roles(truth)
        rows, targets = self._match(people, found, truth)
        ours, theirs = found.objects[rows], truth.objects[targets]
        overlapping = _iou(found.boxes[ours], truth.boxes[theirs]) >= MIN_OVERLAP
        # Where no object is annotated, scenario 1 wants none predicted, and scenario 2 takes any.
        for name, accepted in (("role_s1", ours == NO_OBJECT), ("role_s2", True)):
            right = np.where(theirs == NO_OBJECT, accepted, overlapping)
            hits = first_claims(found.scores, rows[right], targets[right])
            verdicts[name] = Verdicts(found, hits, truth)
        return verdicts

    def _match(
        self, people: np.ndarray, found: Table, truth: Table
    ) -> tuple[np.ndarray, np.ndarray]:
        """
        The detections whose person is annotated with their label, and the rows of those
        annotations. `people` gives the annotated box row, or -1, for each box of `found`.
        """
        truth_rows = np.full((len(truth.boxes), len(self.vocabulary.actions)), -1)
        truth_rows[truth.subjects, truth.labels] = np.arange(len(truth))
        targets = truth_rows[people[found.subjects], found.labels]
        rows = np.flatnonzero(targets >= 0)
        return rows, targets[rows]
