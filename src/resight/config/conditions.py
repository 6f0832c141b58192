"""What the automatic choices go by: the data at a glance, and the machine."""

from dataclasses import dataclass

_TINY_SIDE = 48
FEW_IDENTITIES = 100


@dataclass(frozen=True)
class Profile:
    """size: The median height and width, or None for vectors.
    strokes: The images are ink on a plain ground, as handwriting is.
    samples, identities: How many there are to train on, or to split.
    others: How many samples are in a given test or validation split.
    has_test: The data brings its own test split.
    is_closed: That split holds the training identities, as with digits.
    day_and_night: Some photos are in colour and some grey, as an infrared camera's are.
    """

    size: tuple[int, int] | None
    strokes: bool
    samples: int
    identities: int
    others: int = 0
    has_test: bool = False
    is_closed: bool = False
    day_and_night: bool = False

    @property
    def is_photos(self) -> bool:
        return bool(self.size and max(self.size) > _TINY_SIDE and not self.strokes)

    @property
    def has_few_identities(self) -> bool:
        """Too few for one test split, which is ours to make, to give a steady score."""
        return self.identities < FEW_IDENTITIES and not self.has_test


@dataclass(frozen=True)
class Hardware:
    """speed: Of all the processes together, as a multiple of two desktop cores.
    cores: Of the CPU, for the work that no other device does.
    """

    speed: float = 1.0
    device: str = "cpu"
    bfloat16: bool = False
    can_compile: bool = False
    ranks: int = 1
    cores: int = 2
