"""Writes small stand-ins with the layouts of the recipes' projects, and reads repro's compilation counts."""

import re
import secrets

from harness import SERIAL_FRESH, get_notes, get_outcomes

ONE_ATTEMPT = ("-n", "1", *SERIAL_FRESH)


def assert_all_rows_pass(result, row_count=1):
    """Assert that `result` has `row_count` rows, each with one passing attempt."""
    assert [get_outcomes(row) for row in result.rows] == [{"passed": 1}] * row_count, (
        [get_notes(row) for row in result.rows],
        result.data["groups"],
    )


def count_compilations(stderr):
    """Return the total miss and hit counts of the compiler cache in repro's `stderr`."""
    counts = re.findall(r"compiled (\d+) files?, and reused (\d+)", stderr)
    return sum(int(misses) for misses, _ in counts), sum(int(hits) for _, hits in counts)


def write_lightgbm_checkout(project):
    """Write a checkout with one library source and one C++ test source, which no earlier build has compiled."""
    project.write_file(".gitmodules", '[submodule "eigen"]\npath = external_libs/eigen\n')
    project.write_file("external_libs/eigen/Eigen/Core", "")
    project.write_file(
        "include/LightGBM/c_api.h", f'extern "C" int GetAnswer();\nstruct Unique{secrets.token_hex(8)};\n'
    )
    project.write_file("src/c_api.cpp", "#include <LightGBM/c_api.h>\nint GetAnswer() { return ANSWER; }\n")
    project.write_file(
        "CMakeLists.txt",
        """
        cmake_minimum_required(VERSION 3.0)
        project(lightgbm CXX)
        set(ANSWER 42 CACHE STRING "")
        set(EXECUTABLE_OUTPUT_PATH ${PROJECT_SOURCE_DIR})
        set(LIBRARY_OUTPUT_PATH ${PROJECT_SOURCE_DIR})
        include_directories(include)
        add_library(_lightgbm SHARED src/c_api.cpp)
        target_compile_definitions(_lightgbm PRIVATE ANSWER=${ANSWER})
        if(BUILD_CPP_TEST)
          add_executable(testlightgbm tests/cpp_tests/test_api.cpp)
          target_link_libraries(testlightgbm _lightgbm gtest gtest_main pthread)
        endif()
        """,
    )
    project.write_file(
        "tests/cpp_tests/test_api.cpp",
        """
        #include <LightGBM/c_api.h>
        #include <gtest/gtest.h>
        TEST(Api, Answers) { EXPECT_EQ(GetAnswer(), 42); }
        """,
    )
    project.write_file(
        "python-package/pyproject.toml",
        '[project]\nname = "lightgbm"\nrequires-python = ">=3.10"\ndependencies = []\n',
    )
    project.write_file(
        "python-package/lightgbm/__init__.py",
        "import ctypes\nget_answer = ctypes.CDLL(__path__[0] + '/lib/lib_lightgbm.so').GetAnswer\n",
    )
    project.write_file(
        "tests/python_package_test/test_api.py",
        "import lightgbm\ndef test_answer(): assert lightgbm.get_answer() == 42\n",
    )
    return project


def write_xgboost_checkout(project):
    """Write the files from which the XGBoost recipe selects packages and submodules. They cannot be built."""
    project.write_file("include/xgboost/c_api.h", "")
    project.write_file("CMakeLists.txt", "add_subdirectory(${xgboost_SOURCE_DIR}/dmlc-core)\n")
    project.write_file(
        "python-package/pyproject.toml",
        """
        [project]
        name = "xgboost"
        requires-python = ">=3.12"
        dependencies = ["numpy", "nvidia-nccl-cu12 ; platform_system == 'Linux'"]
        """,
    )
    project.write_file("python-package/xgboost/__init__.py", "import polars\n")
    project.write_file(
        "python-package/xgboost/testing/__init__.py",
        """
        import pytest
        from .data import make_frame
        hypothesis = pytest.importorskip("hypothesis")
        def no_dask(): return no_mod("dask")
        def no_mod(name): pass
        """,
    )
    project.write_file("python-package/xgboost/testing/data.py", "def make_frame():\n    import pandas\n")
    project.write_file("tests/python/test_plain.py", "import xgboost\n# pandas\ndef test_plain(): pass\n")
    project.write_file(
        "tests/python/test_frames.py",
        "from xgboost import testing as tm\ndef test_frame(): tm.make_frame()\n",
    )
    project.write_file(
        "tests/distributed/test_cluster.py",
        "from xgboost.testing import no_dask\npytestmark = no_dask()\ndef test_cluster(): pass\n",
    )
    return project
