"""Writing the pictures that show why a photo's candidates were put forward."""

import re
from pathlib import Path

from resight.data.keypoints import with_keypoints
from resight.data.samples import Samples
from resight.errors import InputError, counted
from resight.events import Listener, Note, Working, warn
from resight.files import Place
from resight.gallery import Answer, Gallery
from resight.models.embedder import Embedder


def checked_target(place: Place | None, model: Embedder) -> Path | None:
    """Of --why, before any work is done."""
    if place is None:
        return None
    if not model.size:
        raise InputError("--why shows photos, and this model takes vectors.")
    if (path := Path(place).expanduser()).is_file() or any(path.glob("*")):
        raise InputError(f"{path} is in use. Give --why a new place, so that nothing is replaced.")
    if file := next(filter(Path.is_file, path.parents), None):
        raise InputError(f"--why cannot lie in {file}, which is a file.")
    return path


def write_pictures(
    folder: Path, gallery: Gallery, samples: Samples, answers: list[Answer], emit: Listener
) -> None:
    """One for each photo and candidate. The names sort as the answers do."""
    folder.mkdir(parents=True, exist_ok=True)
    keypoints, lacking = with_keypoints(samples, emit).columns()["keypoints"], 0
    for number, (answer, probe, path) in enumerate(
        zip(answers, keypoints, samples.paths, strict=True), 1
    ):
        emit(Working("Drawing the matches", number, len(answers)))
        photo = f"{number:0{len(str(len(answers)))}}-{_in_a_file_name(Path(str(path)).stem)}"
        for rank, candidate in enumerate(answer.candidates, 1):
            if picture := gallery.why(probe, candidate.id):
                (folder / f"{photo}-{rank}-{_in_a_file_name(candidate.name)}.jpg").write_bytes(
                    picture
                )
            lacking += not picture
    if lacking:
        warn(emit, f"The gallery has no picture for {counted(lacking, 'candidate')}.")
    emit(Note(f"The pictures of the matching points are in {folder}."))


def _in_a_file_name(text: object) -> str:
    return re.sub(r"\W+", "_", str(text))[:28]  # two of these fit in 255 bytes
