"""Our own loop's use of the watch: what it is shown, and what is said of it."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from resight.data.protocol import Trial
from resight.data.samples import TRAIN, VALIDATION, Samples
from resight.data.split import a_few_of
from resight.diagnosis.retrieval import FEWEST_IDENTITIES, WIDE_GAP
from resight.diagnosis.watch import Watch
from resight.events import Listener, Looked, Note
from resight.losses.ranks import gather_rows
from resight.metrics import Scores
from resight.training.feed import Feed
from resight.training.learner import Learner

_MOST_COMPARED = 30  # identities


class Monitor:
    def __init__(self, learner: Learner, feed: Feed, samples: Samples, emit: Listener):
        self._learner, self._feed, self._emit = learner, feed, emit
        self.watch = Watch(learner.network, learner.loss)
        self._last_map = 1.0
        # Scores compare only between galleries of one size.
        self._unseen = a_few_of(samples, samples.rows_in(VALIDATION), _MOST_COMPARED, seed=0)
        identities = self._unseen.samples.identities
        self._seen = a_few_of(samples, samples.rows_in(TRAIN), identities, seed=0)

    def stepped(self, step: int, labels: Tensor, loss: Tensor) -> None:
        learner, watch = self._learner, self.watch
        watch.count(loss, step)
        if not watch.is_due:
            return
        learner.check()
        batch, is_first = (learner.embeddings, labels), watch.first_batch is None
        at_once = len(labels) // learner.parts_of(len(labels))
        batch = gather_rows(*batch, even=True) if learner.team.size > 1 else batch
        findings = watch.look(*batch, self._feed.cameras, at_once)
        if is_first:
            self._emit(Note(f"First batch: {watch.first_batch}."))
        epoch = step / len(self._feed)
        self._emit(Looked(step, epoch, watch.term_gradients, watch.layer_gradients))
        for finding in findings:
            self._emit(finding)

    def validated(
        self,
        trial: Trial,
        embeddings: np.ndarray,
        scores: Scores,
        embed: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        findings = self.watch.validated(scores)
        # Unseen identities lag early in a short training, and then catch up.
        is_rising, self._last_map = scores.map > self._last_map + WIDE_GAP, scores.map
        if self.watch.first_batch and self._seen.samples.identities >= FEWEST_IDENTITIES:
            unseen = self._unseen.scores(embeddings[trial.rows.searchsorted(self._unseen.rows)])
            if self._learner.team.by_leader(lambda: unseen.map < 1 - WIDE_GAP and not is_rising):
                findings += self.watch.compared(unseen, self._seen.scores(embed(self._seen.rows)))
        for finding in findings:
            self._emit(finding)
