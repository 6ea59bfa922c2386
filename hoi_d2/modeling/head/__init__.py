"""The parts of the ROI head, from encoders to losses."""
