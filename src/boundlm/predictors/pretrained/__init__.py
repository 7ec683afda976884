"""Pretrained models as backbones, held to causality by construction."""
