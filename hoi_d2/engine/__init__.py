"""Training: the trainer, its script, and fine-tuning."""

from hoi_d2.environment import require_detectron2

require_detectron2()
