"""The rules on which code may use which, held against the source and against made-up faults."""

import os
import re
from pathlib import PurePosixPath
from typing import NamedTuple

import pytest

from pkb._tools import ROOT

FOLDERS = ("cmake", "dialects", "examples", "include", "lib", "python", "runtime", "tools")
INCLUDE_PATH = ("include", "dialects", "runtime/include", ".")
PRECOMPILED = "cmake/CompilerLibrary.cmake"

OURS = f"({'|'.join(FOLDERS)})/"
EVALUATOR = r"(lib/Evaluator/|include/pkb/(Evaluator|Accuracy|HostTensor|ElementType)\.h)"
PASSES = "lib/(Analysis|Conversion|Pipelines|Target|Transforms)/"
# The dialect's header, and the two others of MLIR that include it.
NVVM = r"mlir/.*/(NVVMDialect|NVGPU/Utils/MMAUtils|LLVM/NVVM/Utils)\.h"


class Rule(NamedTuple):
    """Regular expressions for what some files must not include or hold."""

    #: The start of their paths. `includes` may refer to its first group.
    files: str
    #: Made-up files that break the rule, with their text.
    examples: dict[str, str]
    #: A header that it includes, however indirectly: ours by its path, and others as written.
    includes: str | None = None
    #: Its path or its text.
    holds: str | None = None


RULES = {
    "a dialect includes only itself": Rule(
        files=r"dialects/(\w+)/",
        includes=rf"(?!dialects/\1/){OURS}",
        examples={
            "dialects/Graph/A.cpp": '#include "Tile/TileOps.h"',
            "dialects/Graph/B.cpp": '#include "Tile/TileEnums.h.inc"',
            "dialects/Tile/A.td": 'include "Graph/GraphDialect.td"',
            "dialects/Tile/B.cpp": "#include <pkb/Machine.h>",
            "dialects/Tile/C.cpp": '#include "../../lib/Simulator/Tile.h"',
        },
    ),
    "a dialect holds no pass": Rule(
        files="dialects/",
        includes="mlir/Pass/",
        holds=r"\b(runOnOperation|PassWrapper|GEN_PASS_\w+)\b",
        examples={
            "dialects/Graph/A.td": 'include "mlir/Pass/PassBase.td"',
            "dialects/Tile/A.cpp": "void runOnOperation() override {}",
        },
    ),
    "the runtime includes nothing of the compiler, LLVM or PyTorch": Rule(
        files="runtime/",
        includes=rf"(?!runtime/){OURS}|(llvm|mlir)(-c)?/|(torch|ATen|c10)/",
        examples={
            "runtime/src/A.cpp": '#include "pkb/CAPI.h"',
            "runtime/src/B.h": '#include "llvm/ADT/ArrayRef.h"',
            "runtime/src/C.cpp": "#  include <c10/cuda/CUDAStream.h>",
        },
    ),
    "the evaluator includes only itself and the graph dialect": Rule(
        files=EVALUATOR,
        includes=f"(?!{EVALUATOR}|dialects/Graph/){OURS}",
        examples={
            "lib/Evaluator/A.cpp": '#include "pkb/Access.h"',
            "include/pkb/HostTensor.h": '#include "pkb/Rounding.h"',
        },
    ),
    "no pass includes the evaluator": Rule(
        files=PASSES,
        includes=EVALUATOR,
        examples={
            "lib/Transforms/Graph/A.cpp": '#include "../../Evaluator/Ops.h"',
            "lib/Conversion/A.cpp": '#include "pkb/Device.h"',
        },
    ),
    "the NVVM header stays in the last lowering": Rule(
        files="(?!lib/Conversion/TileToNVVM/)",
        includes=NVVM,
        examples={
            "lib/Target/A.cpp": '#include "mlir/Dialect/LLVMIR/NVVMDialect.h"',
            PRECOMPILED: "set(precompiled mlir/Dialect/LLVMIR/NVVMDialect.h)",
        },
    ),
    "dialects and passes are registered by name": Rule(
        files="",
        includes=r"mlir/InitAll\w*\.h",
        examples={"tools/pkb-opt/A.cpp": '#include "mlir/InitAllDialects.h"'},
    ),
    # Every source of the compiler gets it, so it would be a way round the rules above.
    "the precompiled header holds nothing of ours": Rule(
        files=PRECOMPILED,
        includes=OURS,
        examples={PRECOMPILED: "set(precompiled\n  Tile/TileOps.h)"},
    ),
    "the product holds no CUDA C++": Rule(
        files="",
        holds=r"\A.*\.cuh?$|\b__(global|device)__\b",
        examples={
            "runtime/src/Copy.cu": "",
            "lib/Target/Copy.cuh": "",
            "python/pkb/a.py": 'KERNEL = "__global__ void copy() {}"',
        },
    ),
}


@pytest.fixture(scope="module")
def sources():
    """The text of each file of the product, by its path."""
    paths = (path for folder in FOLDERS for path in (ROOT / folder).rglob("*"))
    return {
        str(path.relative_to(ROOT)): path.read_text(errors="replace")
        for path in paths
        if path.is_file() and "__pycache__" not in path.parts
    }


def locate(header, includer, sources):
    """A generated header counts as its schema, or else as a file of the folder that it names."""
    header = header.replace("_generated.h", ".fbs")
    folders = PurePosixPath(includer).parent, *INCLUDE_PATH
    places = [os.path.normpath(f"{folder}/{header}") for folder in folders]
    found = [place for place in places if place in sources]
    if header.endswith(".inc"):
        found += [place for place in places if (ROOT / place).parent.is_dir()]
    return found[0] if found else header


def list_includes(path, sources):
    pattern = r"([\w/]+\.h)[\s)]" if path == PRECOMPILED else r'^[ #]*include *["<](.+?)[">]'
    return [locate(name, path, sources) for name in re.findall(pattern, sources[path], re.M)]


def find_breaches(rule, sources):
    """Returns what each file that breaks the rule includes or holds."""
    includes = {path: list_includes(path, sources) for path in sources}
    breaches = {}
    for path, text in sources.items():
        if not (subject := re.match(rule.files, path)):
            continue
        reached = list(includes[path])
        for header in reached:
            reached += [each for each in includes.get(header, ()) if each not in reached]
        found = []
        if rule.includes:
            banned = rule.includes.replace(r"\1", subject[1] if subject.lastindex else "")
            found += [header for header in reached if re.match(banned, header)]
        if rule.holds:
            found += [match[0] for match in re.finditer(rule.holds, f"{path}\n{text}", re.M)]
        if found:
            breaches[path] = found
    return breaches


@pytest.mark.parametrize("name", RULES)
def test_the_source_keeps_the_rule(sources, name):
    assert any(re.match(RULES[name].files, path) for path in sources)
    assert find_breaches(RULES[name], sources) == {}


@pytest.mark.parametrize("name", RULES)
def test_the_rule_finds_each_made_up_breach(sources, name):
    rule = RULES[name]
    for path, text in rule.examples.items():
        assert path in find_breaches(rule, sources | {path: text})
