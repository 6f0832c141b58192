"""The gallery: a store of named embeddings that can be searched."""

from collections.abc import Hashable, Iterable
from contextlib import suppress
from io import BytesIO
from typing import Any

from resight.data.keypoints import keypoints_of
from resight.errors import InputError, require_count
from resight.gallery import indexing
from resight.gallery.answers import Answer, Match
from resight.gallery.details import Where, as_condition, plain
from resight.gallery.enrolled import Probes, pooled
from resight.gallery.entries import checked_vectors, one_for_each
from resight.gallery.store import Store
from resight.matching.calibration import Calibration
from resight.matching.decision import Strictness
from resight.matching.drawing import side_by_side
from resight.matching.keypoints import Keypoints
from resight.metrics.calibration import FAR, Threshold
from resight.metrics.inputs import Vectors


class Gallery(Store):
    """Named embeddings in a file, which is created if need be. With no path they lie in memory.

    It records a `model`, and from then on refuses any other. With one, it can `identify`.

    >>> gallery = Gallery(None)
    >>> gallery.add([[1, 0], [0, 1]], ["Ada", "Bob"])
    [1, 2]
    >>> gallery.search([[0.1, 1]], k=1)[0][0].name
    'Bob'
    """

    def threshold(self, far: float = FAR) -> Threshold:
        """The cosine that this share of strangers' best items pass, at the present size."""
        state = self._state()
        return self._calibration().threshold(far, state.identities, state.items)

    def search(
        self, vectors: Vectors, k: int = 5, *, far: float | None = None, exact: bool = False
    ) -> list[list[Match]]:
        """For each probe, its k best items. With a model they are the `matches` of `identify`."""
        if self.model or far is not None:
            return [answer.matches for answer in self.identify(vectors, k, far=far, exact=exact)]
        require_count(k=k)
        with self._database.transaction():
            state = self._database.state()
            return self._searcher.matches(state, checked_vectors(vectors, state.dim), k, exact)

    def identify(
        self,
        vectors: Vectors,
        k: int = 5,
        *,
        far: float | None = None,
        threshold: float | None = None,
        encounters: Iterable[Hashable] | None = None,
        sources: Iterable[Any] | None = None,
        keypoints: Iterable[Keypoints] | None = None,
        where: Where = None,
        exact: bool = False,
    ) -> list[Answer]:
        """For each probe: match, unsure or unknown, with its k likeliest individuals and items.

        Args:
            far: The share of strangers that may be matched. Without `threshold` it is 0.01.
            threshold: The least probability for a match.
            encounters: Probes that are equal in this show one individual, and get one answer.
            sources: What to call each probe in its answer.
            keypoints: What `model.keypoints` gives for the same photos. Without them, the embedding
                alone decides.
            where: Search only the items with these details, such as {"side": ["left", "both"]}.
            exact: Pass over any index.
        """
        require_count(k=k)
        asked, calibration = Strictness(far, threshold), self._calibration()
        with self._database.transaction():
            state = self._database.state()
            rows, condition = checked_vectors(vectors, state.dim), as_condition(where)
            found = (
                None
                if keypoints is None
                else one_for_each("keypoints", keypoints, len(rows), Keypoints)
            )
            probes = Probes(rows, found, *pooled(rows, encounters))
            decisions = self._identifier.decisions(
                state, calibration, probes, k, asked, condition, exact
            )
            among = self._identifier.meeting(state, condition)
            matches = self._searcher.matches(state, rows, k, exact, among)
        own = probes.encounters
        sources = one_for_each("sources", range(len(own)) if sources is None else sources, len(own))
        each = zip(sources, own, matches, strict=True)
        return [Answer.of(str(source), *decisions[n], found) for source, n, found in each]

    def values(self, heading: str) -> list[str]:
        """Those that the items have in one of their details, in lower case."""
        with self._database.transaction():
            return self._identifier.details(self._database.state()).values(plain(heading))

    def why(self, probe: Keypoints, id: int) -> bytes | None:
        """A JPEG of a probe and an item, with their matching points joined. None if the gallery has
        no picture of that item.
        """
        with self._database.transaction():
            query = "SELECT points, picture FROM keypoints WHERE id = ?"
            has_any = self._database.has("keypoints")
            stored = has_any and self._database.sql.execute(query, [id]).fetchone()
            small = self.thumbnail(id)
        if stored:
            return side_by_side(probe, Keypoints(*stored))
        with suppress(InputError):  # `add` takes any bytes as a thumbnail, or none
            return side_by_side(probe, keypoints_of(BytesIO(small or b"")))
        return None

    def build_index(self) -> float:
        """Make searches approximate and fast, until an item is removed. Later additions are
        searched exactly beside it. Returns its recall@10 on some of the items.
        """
        return indexing.build_index(self._database, self._searcher)

    def _calibration(self) -> Calibration:
        if not self.model:
            raise InputError("A decision comes from the model: open the gallery with model=.")
        return self.model.calibrated
