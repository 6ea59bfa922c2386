"""Annotations and photos. Only the modules that adapt them to Detectron2 need torch."""
