"""Cuts CXXRTL's one huge ``eval`` function into many small ones, in several files.

A C++ optimiser's time grows much faster than the size of a function, and one file keeps only
one core busy. In pieces, the same code builds several times sooner.
"""

import re

_PIECE_BYTES = 6000
_FILE_BYTES = 700_000
"""A compiler takes about 0.7 GB for so much. Smaller files repeat more of its work on templates."""
_EVAL = re.compile(r"^bool (\w+)::eval\(.*?\) \{\n(.*?)^\treturn converged;\n\}\n", re.M | re.S)
_LOCAL = re.compile(r"^\t(?:value<\d+> \w+;|bool \w+ = .*;)\n", re.M)
_STATEMENT = re.compile(r"^(?=\tif \(posedge_|\t[pi]_\w+ = )", re.M)
_UNNAMED = re.compile(r'^\t\titems->add\(path, "(?:[^"]* )?\$.*;\n', re.M)
"""A wire that Yosys made, which no waveform shows."""
_RUN = re.compile(r"(?:^\t(?:[pi]_\w+ = |\titems->add\().*;\n){1,40}", re.M)
"""Plain statements of the functions that reset the design, and that serve waveforms."""
_COMMIT = re.compile(r"^\t\tif \((p_\w+)\.commit\(observer\)\) changed = true;$", re.M)


def split(source: str, *, jobs: int, single_pass: bool) -> dict[str, str]:
    """Gives ``core.h`` and the ``.cc`` files that define what it declares, for so many compilers.

    A ``single_pass`` harness never asks whether a register changed, so it is simply copied.
    """
    source = re.sub(r"^\s*//.*\n", "", source, flags=re.M)
    if single_pass:
        source = _COMMIT.sub(r"\t\t\1.curr = \1.next;", source)
    function = _EVAL.search(source)
    assert function, "CXXRTL's output has an unknown form"
    module, body = function.groups()

    pieces = [""]
    for statement in _STATEMENT.split(_LOCAL.sub("", body)):
        if len(pieces[-1]) > _PIECE_BYTES:
            pieces.append("")
        pieces[-1] += statement

    # The function's locals become members, so that the pieces can share them.
    known = set(re.findall(r"/\*outline\*/ (.*\n)", source))
    values = [line for line in _LOCAL.findall(body) if line.startswith("\tvalue")]
    members = "".join(line for line in values if line[1:] not in known)
    members += "\tbool converged, posedge_p_clk_now;\n"
    members += "".join(f"\tvoid piece{n}();\n" for n in range(len(pieces)))
    calls = "".join(f"\tpiece{n}();\n" for n in range(len(pieces)))
    start = "\tconverged = true;\n\tposedge_p_clk_now = posedge_p_clk();\n"
    evaluate = f"bool {module}::eval(performer *) {{\n{start}{calls}\treturn converged;\n}}\n"

    opening = f"struct {module} : public module {{\n"
    definitions = source.index(f"void {module}::reset() {{")
    header = source[:definitions].replace(opening, opening + members) + "}\n"
    # The constructor clears thousands of members, once. It moves to where nothing is optimised.
    constructor = f"{module}() {{\n\t\treset();\n\t}};\n"
    header = header.replace(constructor, f"{module}();\n")
    prologue = '#include "core.h"\nnamespace cxxrtl_design {\n'
    rest = source[definitions : function.start()] + evaluate + source[function.end() :]
    rest = _RUN.sub(lambda run: f"\t[&] {{\n{run[0]}\t}}();\n", _UNNAMED.sub("", rest))
    outputs = {"core.h": header, "setup.cc": f"{prologue}{module}::{constructor}{rest}"}
    files = jobs if sum(map(len, pieces)) < jobs * _FILE_BYTES else 2 * jobs
    for file in range(files):
        text = "".join(
            f"void {module}::piece{n}() {{\n{pieces[n]}}}\n"
            for n in range(file, len(pieces), files)
        )
        text = text.replace("(posedge_p_clk)", "(posedge_p_clk_now)")
        outputs[f"eval{file}.cc"] = prologue + text + "}\n"
    return outputs
