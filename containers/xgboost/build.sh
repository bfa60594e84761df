#!/bin/sh
# build.sh [CMAKE_OPTION...]: builds an XGBoost checkout or source distribution in place.
set -e
source=$REPRO_SOURCE_DIRECTORY gtest=${REPRO_BUILD_GTEST:+ON}
# Some tests include ../../src/ relative to this include directory, which a tree that uses the system's dmlc-core lacks.
mkdir -p "$source/dmlc-core/include"
cmake -S "$source" -B build -G Ninja -DCMAKE_BUILD_TYPE="${CMAKE_BUILD_TYPE:-Release}" -DGOOGLE_TEST="${gtest:-OFF}" "$@"
cmake --build build --target xgboost ${REPRO_BUILD_GTEST:+testxgboost}

[ -n "$REPRO_BUILD_PYTHON" ] || exit 0
# CMake puts the library in the source directory's lib/, where only a checkout's package looks for it.
if [ -d python-package ]; then
    link-python-package python-package
else
    ln -sfn "../$source/lib" xgboost/lib
    link-python-package .
fi
