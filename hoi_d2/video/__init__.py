"""Interactions over time: frames in; tracks, steady scores and events out."""

from hoi_d2.environment import require_extra

require_extra("video", "av")

from hoi_d2.video.camera import Camera
from hoi_d2.video.events import Event, find_events, follow_events
from hoi_d2.video.frames import Frame
from hoi_d2.video.live import watch
from hoi_d2.video.pipeline import predict_video
from hoi_d2.video.reading import read_video, video_seconds
from hoi_d2.video.saving import save_video
from hoi_d2.video.writing import VideoWriter

__all__ = [
    "Camera",
    "Event",
    "Frame",
    "VideoWriter",
    "find_events",
    "follow_events",
    "predict_video",
    "read_video",
    "save_video",
    "video_seconds",
    "watch",
]
