import pytest

from hfkernels._artifact.includes import inline_includes, inline_templates
from hfkernels._errors import ManifestError


def include(name):
    return f'{{% include "{name}" %}}'


def inline(files):
    return inline_includes("main", files.__getitem__)


def test_dotted_paths_are_relative_to_the_file_and_others_to_the_root():
    files = {
        "main": include("lib/a"),
        "lib/a": include("./b") + include("b") + include("../b") + "{%- include 'lib/b' -%}",
        "lib/b": "inner ",
        "b": "outer ",
    }
    assert inline(files) == "inner outer outer inner "


def test_text_is_pasted_raw():
    assert inline({"main": f"a\n  {include('x')}\nb", "x": r"\1 \g<0> {{ y }}"}) == "a\n  \\1 \\g<0> {{ y }}\nb"


def test_cycle_is_shown():
    with pytest.raises(ManifestError, match="main -> a -> b -> a"):
        inline({"main": include("a"), "a": include("b"), "b": include("./a")})


def test_missing_file_names_the_line():
    with pytest.raises(ManifestError, match=r"main, line 4: there is no template file 'absent'"):
        inline({"main": f"\n{include('a')}\n\n{include('absent')}", "a": "\n\n\n"})


@pytest.mark.parametrize("target", ["../x", "./../x", "a/../../x", "/x", "..\\x", "C:/x", ""])
def test_path_that_leaves_the_root_is_never_read(target):
    with pytest.raises(ManifestError, match="not a file name inside the kernel"):
        inline_includes("main", lambda name: include(target) if name == "main" else pytest.fail(f"read {name}"))


@pytest.mark.parametrize("leaf", ["", "x"])
def test_doubling_is_refused_or_costs_nothing(leaf):
    files = {"main": include(0), "30": leaf, **{str(level): include(level + 1) * 2 for level in range(30)}}
    if leaf:
        with pytest.raises(ManifestError, match="over the limit of 2,097,152 characters"):
            inline(files)
    else:
        assert inline(files) == ""


def test_many_templates_cannot_each_paste_a_large_file():
    files = {"large": "x" * 2_000_000, **{str(number): include("large") for number in range(500)}}
    with pytest.raises(ManifestError, match="limit of 64 MiB"):
        inline_templates(files, files.__getitem__)


def test_depth_and_count_are_limited():
    with pytest.raises(ManifestError, match="nested past the limit of 32"):
        inline({"main": include(0), **{str(level): include(level + 1) for level in range(100)}})
    with pytest.raises(ManifestError, match="limit of 1,000 includes"):
        inline({"main": include("a") * 1001, "a": ""})
