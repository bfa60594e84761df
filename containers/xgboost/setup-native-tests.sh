# XGBoost 3.5 requires GoogleTest 1.14. On a Debian release with an older one, this builds the version of Debian 13.
grep -qs '^ID=debian' /etc/os-release || exit 0
dpkg --compare-versions "$(dpkg-query -W -f '${Version}' googletest)" lt 1.14 || exit 0
# A Wine row has its own GoogleTest.
[ ! -e /opt/repro/toolchain/windows.cmake ] || exit 0

staging=/tmp/googletest
mkdir -p $staging/lists/partial
cd $staging
mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -v security | head -n 1)
echo "deb $mirror trixie main" > sources.list
for arguments in update 'download googletest'; do
    apt-get -qq -o Dir::Etc::sourcelist=$staging/sources.list -o Dir::Etc::sourceparts=- \
        -o Dir::State::Lists=$staging/lists -o Dir::Cache::pkgcache= -o APT::Sandbox::User=root $arguments
done
dpkg-deb -x googletest_*.deb .
CC=/opt/repro/toolchain/real/cc CXX=/opt/repro/toolchain/real/c++ \
    cmake -S usr/src/googletest -B build -G Ninja -DCMAKE_CXX_COMPILER_LAUNCHER=ccache
cmake --build build --target install
cd /
rm -r $staging
