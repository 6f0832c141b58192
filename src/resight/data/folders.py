"""Reading images from identity folders, ready-split folders, or Market-1501's layout."""

from collections import defaultdict
from pathlib import Path

from resight.config import Reading
from resight.data import identities
from resight.data.samples import GALLERY, QUERY, SPLIT_NAMES, TEST, TRAIN, Samples, column
from resight.data.walk import Parts, find_images
from resight.errors import InputError, some_of
from resight.events import Listener, Note


def read_folder(root: Path, reading: Reading, emit: Listener, need_labels: bool = True) -> Samples:
    """Unless `need_labels`, every image is kept and none is refused for where it lies."""
    rows: list[tuple[Parts, str, str | None]] = []
    loose: list[str] = []
    for split, base, files in _sections(find_images(root, emit), emit, keep_all=not need_labels):
        below = [parts[len(base) :] for parts in files]
        labels = identities.named_identities(below) if reading.identity_depth is None else None
        if labels is None:
            if need_labels and reading.identity_depth is None:
                identities.require_one_reading(below)
            labels = identities.folder_identities(below, reading.identity_depth)
        elif need_labels and identities.JUNK in labels:
            emit(Note(f"Dropped {labels.count(identities.JUNK):,} junk images (identity -1)."))
            files = [f for f, label in zip(files, labels, strict=True) if label != identities.JUNK]
            labels = [label for label in labels if label != identities.JUNK]
        for parts, label in zip(files, labels, strict=True):
            if label is None and need_labels:
                loose.append("/".join(parts))
            else:
                rows.append((parts, label or "", split))
    if not rows:
        raise InputError(
            f"Nothing says whose the images in {root} are: put each identity's in a sub-folder."
        )
    if loose:
        emit(
            Note(f"Left out {len(loose):,} images in no identity's folder: {some_of(loose)}.", True)
        )
    paths, names, splits = zip(*rows, strict=True)
    cameras = [identities.camera_of(parts[-1]) for parts in paths]
    return Samples(
        source=root,
        paths=column(map("/".join, paths)),
        labels=column(names),
        cameras=None if None in cameras else column(cameras),
        splits=None if None in splits else column(splits),
    )


def _sections(
    files: list[Parts], emit: Listener, keep_all: bool
) -> list[tuple[str | None, Parts, list[Parts]]]:
    """The files of each given split, with its folder. All are one section where none is given."""
    wrapper = 0  # an unpacked archive often adds a folder round everything
    while all(len(parts) > wrapper + 1 and parts[wrapper] == files[0][wrapper] for parts in files):
        wrapper += 1
    tops: dict[Parts, list[Parts]] = defaultdict(list)
    for parts in files:
        tops[parts[: wrapper + 1]].append(parts)
    splits = {top: SPLIT_NAMES.get(top[-1].lower()) for top in tops}
    given = set(splits.values())
    # A lone "train" among other folders is an identity, as it would be among vehicles.
    if None in given and not ({TRAIN, TEST} <= given or {QUERY, GALLERY} <= given):
        return [(None, (), files)]
    if QUERY in given:
        # Beside a query folder, "test" is the gallery, or else a third copy of both.
        spare = None if GALLERY in given else GALLERY
        splits = {top: spare if split == TEST else split for top, split in splits.items()}
    if not keep_all and (unused := [top for top in tops if not splits[top]]):
        emit(Note(f"Not part of the given split, so left out: {some_of(map('/'.join, unused))}."))
        tops = {top: members for top, members in tops.items() if splits[top]}
    return [
        (splits[top], top if len(members[0]) > len(top) else (), members)
        for top, members in tops.items()
    ]
