# Links the wheel's native LightGBM library to where [DllImport("lib_lightgbm")] finds it.
site_packages=$(repro-python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
ln -sf "$(find "$site_packages/lightgbm" -name lib_lightgbm.so | head -n 1)" /usr/lib/lib_lightgbm.so
test -e /usr/lib/lib_lightgbm.so
