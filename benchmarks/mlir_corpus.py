"""How many functions of a folder of MLIR files are taken, and whether what is written for them verifies.

Usage: python benchmarks/mlir_corpus.py [FOLDER], by default ../shared/mlir. It needs mlir-opt 22, uses iree-opt if
that is on PATH, and rewrites its tables in docs/reference/mlir.md.
"""

import dataclasses
import re
import shutil
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

from pages import rewrite_part

ROOT = Path(__file__).resolve().parents[1]
COLUMNS = ("Files", "Functions", "Modelled ops alone", "Taken, no tool", "With `mlir-opt`", "With `iree-opt` too")


def rewrite_table(name, rows):
    page, table = ROOT / "docs/reference/mlir.md", "\n".join(rows)
    print(table)
    rewrite_part(page, name, table)


def op_table():
    from eqsat_tensor.mlir import named
    from eqsat_tensor.mlir.dialects import SYNTAX
    from eqsat_tensor.mlir.lift.context import HANDLERS
    from eqsat_tensor.mlir.modernize import RETIRED

    structure = ("func", "return", "yield", "forall.in_parallel", "parallel_insert_slice")
    dialects = defaultdict(lambda: ([], []))
    for name in sorted(SYNTAX.keys() - RETIRED):
        dialect, _, op = name.partition(".")
        family = re.match(r"conv|depthwise_conv|pooling", op) if op in named.SUBSCRIPTS else None
        listed = dialects[dialect][name not in HANDLERS and op not in structure]
        if (shown := f"`{family[0]}_*`" if family else f"`{op}`") not in listed:
            listed.append(shown)
    rows = [f"| `{dialect}` | {' '.join(both[0])} | {' '.join(both[1])} |" for dialect, both in dialects.items()]
    return ["| Dialect | Modelled | Read, and kept in place |", "| --- | --- | --- |", *rows]


def verified_chunks(tool, text):
    """For each `// -----` chunk, whether it verifies."""
    flags = ["--split-input-file", "--allow-unregistered-dialect"]
    printed = subprocess.run([tool, *flags], input=text, capture_output=True, text=True).stdout
    return [bool(chunk.strip()) for chunk in printed.split("// -----")]


def main():
    from eqsat_tensor.ir.term import walk
    from eqsat_tensor.mlir import parse_mlir
    from eqsat_tensor.ops.memory import OPAQUE

    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT.parent / "shared" / "mlir"
    tool = shutil.which("mlir-opt-22") or shutil.which("mlir-opt") or sys.exit("mlir-opt is not on PATH")
    counts, chunks = defaultdict(Counter), Counter()
    for path in sorted(folder.rglob("*.mlir")):
        text = path.read_text()
        alone, file, every = (parse_mlir(text, str(path), choice) for choice in (False, tool, None))
        plain = sum(all(term.op is not OPAQUE for term in walk(program.roots)) for program in file.values())
        found = dict(zip(COLUMNS, (1, len(file.functions), plain, len(alone), len(file), len(every))))
        counts[path.parent.name].update(found)
        rewritten = {key: dataclasses.replace(program, name="") for key, program in file.items()}
        for before, after in zip(*(verified_chunks(tool, t) for t in (text, file.render(rewritten))), strict=True):
            chunks.update(all=1, before=before, after=after, broken=before and not after)
    total = sum(counts.values(), Counter())
    rows = [f"| Source | {' | '.join(COLUMNS)} |", "| --- " * (len(COLUMNS) + 1) + "|"]
    rows += [f"| {name} | {' | '.join(str(found[key]) for key in COLUMNS)} |" for name, found in counts.items()]
    shares = [f"{total[key]} ({total[key] / total['Functions']:.1%})" for key in COLUMNS[2:]]
    rows.append(f"| All | {total['Files']} | {total['Functions']} | {' | '.join(shares)} |")
    rows.append(
        f"\nOf {chunks['all']} chunks, {chunks['before']} verify under MLIR 22 as they are. With every function"
        f" that was taken written anew from its terms, {chunks['after']} do;"
        f" {chunks['broken']} verified before and no longer do."
    )
    rewrite_table("corpus", rows)
    rewrite_table("ops", op_table())
    return 1 if chunks["broken"] else 0


if __name__ == "__main__":
    sys.exit(main())
