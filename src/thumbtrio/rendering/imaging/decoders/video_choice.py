"""Which frame stands for a video: the first, in a fixed order, that shows something."""

import itertools
import math
from collections.abc import Iterable, Iterator

import av
from PIL import Image

from thumbtrio.rendering.imaging.decoders.frames import (
    BT_601_MATRIX,
    BT_709_MATRIX,
    Colours,
    Converter,
)
from thumbtrio.rendering.imaging.decoders.video_reader import VideoReader

# Titles are at the start, and credits at the end.
_PLACES, _FURTHER_PLACES = (0.3, 0.55, 0.8), (0.12, 0.95, 0.42, 0.67)
_MAX_OPENING_KEY_FRAMES = 16
# Decoding every frame stops at whichever comes first.
_MAX_FRAMES, _MAX_PIXELS = 900, 600_000_000
# Every fifth is judged. In a fade, a second's worth are judged after the first that would do.
_FRAME_STEP, _FADE_STEPS = 5, 6
# Contrast, in levels of 255: enough to look no further, and too little to be a picture.
_TELLING, _BLANK = 48, 20
_SIDE, _MARGIN = 40, 5
# A video that does not name its matrix has that of HD television if it is larger than this.
_STANDARD_WIDTH, _STANDARD_HEIGHT = 1024, 576


def choose_frame(reader: VideoReader) -> tuple[av.VideoFrame, Colours]:
    """Each search costs more than the one before, and is made only if all was blank so far."""
    search = _Search(reader)
    search.judge(search.key_frames_at(_PLACES))
    if search.score < _BLANK:
        search.judge(itertools.chain(search.key_frames_at(_FURTHER_PLACES), search.opening()))
    if search.score < _BLANK:  # As in a short clip that fades in from its only key frame.
        frames = search.other_frames()
        search.judge(frames)
        search.judge(itertools.islice(frames, _FADE_STEPS), enough=math.inf)
    if not search.best:
        raise ValueError(reader.failure)
    return search.best


class _Search:
    def __init__(self, reader: VideoReader) -> None:
        self.best: tuple[av.VideoFrame, Colours] | None = None
        self.score = -1.0
        self._reader, self._converter = reader, Converter()
        self._can_seek = True
        # The places that led to a key frame not seen before. In a short video, most do not.
        self._places: list[float] = []

    def judge(self, frames: Iterable[av.VideoFrame], enough: float = _TELLING) -> None:
        for frame in frames:
            is_hd = frame.width > _STANDARD_WIDTH or frame.height > _STANDARD_HEIGHT
            colours = Colours.of(frame, BT_709_MATRIX if is_hd else BT_601_MATRIX)
            score = _score(self._converter.image(frame, colours, (_SIDE, _SIDE)))
            if score > self.score:
                self.best, self.score = (frame, colours), score
            if self.score >= enough:
                return

    def key_frames_at(self, places: Iterable[float]) -> Iterator[av.VideoFrame]:
        for place in places:
            if self._can_seek and self._reader.seek(place):
                for frame in self._reader.new_key_frames(1):
                    self._places.append(place)
                    yield frame
            self._can_seek = self._can_seek and not self._reader.is_spent

    def opening(self) -> Iterator[av.VideoFrame]:
        self._reader.seek(0)
        yield from self._reader.new_key_frames(_MAX_OPENING_KEY_FRAMES)

    def other_frames(self) -> Iterator[av.VideoFrame]:
        places = self._places[:2] if self._can_seek and self._places else [0]
        most = min(_MAX_FRAMES, _MAX_PIXELS // math.prod(self._reader.size)) // len(places)
        for place in places:
            self._reader.seek(place)
            yield from itertools.islice(self._reader.all_frames(most), 0, None, _FRAME_STEP)


def _score(image: Image.Image) -> float:
    """Contrast, leaving out bars at the edges and the few pixels of a logo or a caption."""
    image = image.crop((_MARGIN, _MARGIN, _SIDE - _MARGIN, _SIDE - _MARGIN))
    bands = [sorted(band.tobytes()) for band in image.split()]
    few = len(bands[0]) // 20
    contrast = max(band[-few] - band[few] for band in bands)
    # Among blank frames, a mark beats none, and a colour beats black or white.
    marks = max(band[-1] - band[0] for band in bands)
    mean = sum(map(sum, bands)) / sum(map(len, bands))
    return contrast + marks / 32 + min(mean, 255 - mean) / 16
