"""The example classifier's files."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MODEL = ROOT / "examples" / "fashion" / "model.tflite"
INPUT = MODEL.with_name("input.npy")
LABELS = MODEL.with_name("labels.npy")
