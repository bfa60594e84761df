#!/bin/sh
# build.sh [CMAKE_OPTION...]: builds a LightGBM checkout or source distribution in place.
set -e
source=$REPRO_SOURCE_DIRECTORY
# BUILD_CPP_TEST changes the library's compiler flags, so it is also on for Python tests, if that needs no download.
gtest=${REPRO_BUILD_GTEST:+ON}
if [ -d /usr/src/googletest ]; then
    [ ! -d "$source/tests/cpp_tests" ] || gtest=ON
    # LightGBM ignores an installed GoogleTest and clones its own, so it is given Debian's sources.
    set -- -DFETCHCONTENT_SOURCE_DIR_GOOGLETEST=/usr/src/googletest -DCMAKE_DISABLE_FIND_PACKAGE_GTest=ON "$@"
fi
# Without USE_DEBUG, LightGBM adds -O3 to every build type.
[ "$CMAKE_BUILD_TYPE" != Debug ] || set -- -DUSE_DEBUG=ON "$@"
cmake -S "$source" -B build -G Ninja --no-warn-unused-cli -DCMAKE_BUILD_TYPE="${CMAKE_BUILD_TYPE:-Release}" \
    -DBUILD_CPP_TEST="${gtest:-OFF}" "$@"
cmake --build build --target _lightgbm ${REPRO_BUILD_GTEST:+testlightgbm}

if [ -n "$REPRO_BUILD_PYTHON" ]; then
    # A checkout has no pyproject.toml in its root: build-python.sh copies everything elsewhere and compiles
    # it all again. The package needs only the library and its version file.
    package_root=python-package
    [ -d $package_root ] || package_root=.
    mkdir -p $package_root/lightgbm/lib
    cp "$source/lib_lightgbm.so" $package_root/lightgbm/lib/ 2>/dev/null || cp "$source/lib_lightgbm.dll" $package_root/lightgbm/lib/
    [ ! -e VERSION.txt ] || cp VERSION.txt $package_root/lightgbm/
    link-python-package $package_root
fi
