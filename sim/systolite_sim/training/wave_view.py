"""The training core's signals that are worth watching, with each slot's operation by name."""

from systolite_hdl.spec.training.isa import SLOTS

from ..wave_view import GROUPS, WaveView

TRAINING_VIEW = WaveView(
    {
        "sequencer": {
            "clk": "clk",
            r"control\.counters\.counts\.cycles": "cycle",
            r"sequencer\.(pc|tag|present|waits|units_ready|issues|jumps)": r"\1",
        },
        "next bundle": {rf"sequencer\.next\.({slot})\.code": r"\1" for slot in SLOTS},
        "vector memory": {r"vector_memory\.(read|write)\.(valid|address)": r"\1 \2"},
        "matrix unit": {
            r"matrix_port\.matrix_unit\.(loaded|swap)": r"\1",
            r"matrix_port\.accumulators\.book_(valid|ready)": r"row \1",
            r"matrix_port\.held": "held rows",
        },
        "sync flags": {r"sync_flags\.(flag[0-3]|moving)": r"\1"},
        "memory port": GROUPS["memory port"],
    },
    {
        slot: (rf".*\.{slot}\.code", ["-", *(form.name for form in forms)])
        for slot, forms in SLOTS.items()
    },
)
