#!/bin/sh
# build.sh [MSBUILD_OPTION...]: restores ML.NET's runtimes and tools, and builds its native libraries, which test
# projects copy. The root's build.sh calls the same script, but some revisions ignore its arguments.
set -e
configuration=Debug
[ "${CMAKE_BUILD_TYPE:-Debug}" = Debug ] || configuration=Release
bash eng/common/build.sh --restore --build --warnAsError false --nodeReuse false --configuration $configuration \
    --projects "$PWD/src/Native/Native.proj" "$@"
