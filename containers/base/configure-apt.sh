# Points apt at the host's Debian mirror for one build step, and writes undo.sh, which restores the sources.
# The package lists are large and temporary, so they are kept off the image's file system, which may be slow.
lists=/dev/shm/repro-apt
mkdir -p $lists/partial
cat >> "$SETTINGS_DIRECTORY/apt.conf" <<EOF
Dir::State::Lists "$lists";
Dir::Cache::pkgcache "$lists.bin";
Dir::Cache::srcpkgcache "";
Acquire::Languages "none";
Acquire::Retries "3";
EOF
: > "$SETTINGS_DIRECTORY/undo.sh"
grep -qs '^ID=debian' /etc/os-release || exit 0
edits=
if grep -q '^VERSION_CODENAME=bullseye' /etc/os-release; then
    # Debian 11's support has ended, and its security suite's packages are gone. The official image has some of them
    # installed, and those must be downgraded to match the -dev packages of the main suite.
    edits='/ bullseye-security /d;'
    # Without a mirror, use the archive of unsupported releases, which is beside the image's default server.
    MIRROR=${MIRROR:-$(sed -nE 's#^deb (https?://)deb(\.[^ ]+/debian) bullseye .*#\1archive\2#p' /etc/apt/sources.list)}
    printf 'Package: *\nPin: release o=Debian,n=bullseye\nPin-Priority: 1001\n' > "$SETTINGS_DIRECTORY/preferences"
    printf 'Dir::Etc::preferences "%s";\nAPT::Get::allow-downgrades "true";\n' "$SETTINGS_DIRECTORY/preferences" \
        >> "$SETTINGS_DIRECTORY/apt.conf"
fi
[ -n "$MIRROR" ] || exit 0
# Only Debian's source files are changed: another vendor's repository URL may end in /debian too.
for file in /etc/apt/sources.list /etc/apt/sources.list.d/debian.sources; do
    [ -f "$file" ] || continue
    cp "$file" "$SETTINGS_DIRECTORY"
    echo "cp $SETTINGS_DIRECTORY/${file##*/} $file" >> "$SETTINGS_DIRECTORY/undo.sh"
    sed -i -E "$edits s#https?://[^ ]+/debian/?( |\$)#$MIRROR\\1#" "$file"
done
