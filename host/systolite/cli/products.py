"""The command that multiplies matrices."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import systolite

from .options import (
    ArithmeticOption,
    BackendOption,
    DataflowOption,
    FormatOption,
    OptionalConfig,
    PortOption,
    SumsOption,
)
from .progress import showing_progress

commands = typer.Typer()


@commands.command(
    epilog="Example: systolite matmul A.npy B.npy --format bf16 --arithmetic a100 --output D.npy"
)
def matmul(
    a: Annotated[Path, Argument(metavar="A.npy", help="int8 values, or values for --format.")],
    b: Annotated[Path, Argument(metavar="B.npy", help="The same.")],
    output: Annotated[Path, Option("--output", "-o", metavar="D.npy", help="The result.")],
    add: Annotated[Path | None, Option(metavar="C.npy", help="Values to add.")] = None,
    format: FormatOption = None,
    arithmetic: ArithmeticOption = None,
    sums: SumsOption = None,
    dataflow: DataflowOption = None,
    config: OptionalConfig = None,
    backend: BackendOption = "rtl",
    port: PortOption = None,
) -> None:
    """Compute A @ B + C by numpy's shape rules."""
    import numpy as np

    from ..data.arrays import read_array
    from ..files import check_outputs, replacing
    from ..reports import tables

    check_outputs([output], [a, b, add, config])
    with replacing(output) as file, showing_progress() as progress:
        product = systolite.matmul(
            read_array(a),
            read_array(b),
            add=read_array(add) if add else None,
            format=format,
            arithmetic=arithmetic,
            sums=sums,
            dataflow=dataflow,
            config=config,
            backend=backend,
            port=port,
            progress=progress,
        )
        np.save(file, product.value)
    for remark in product.remarks:
        print(remark)
    where = f"{product.config}, {tables.source_of_cycles(backend)}"
    if dataflow == "output":
        size = f"{product.config.rows}x{product.config.cols}"
        where = f"the RTL of a {size} output-stationary array, with no core or memory around it"
    print(
        f"Wrote {output}, of shape {product.value.shape}: {product.macs:,} MACs in "
        f"{product.cycles:,} cycles on {where}; "
        f"utilisation {tables.utilisation(product.macs, product.cycles, product.config)}."
    )
