"""The ML.NET recipe, on a stand-in with ML.NET's layout. The SDK, clang and LightGBM are real; Arcade and xunit are not."""

import functools
import http.server
import os
import shutil
import subprocess
import sys
import tarfile
import threading
import zipfile

import pytest
from checkout_builders import ONE_ATTEMPT, assert_all_rows_pass, count_compilations
from harness import NATIVE, get_notes

from repro.backends.provision.conda import CondaRequest, install_packages

pytestmark = pytest.mark.needs("dotnet")
TEST_NAME = "Microsoft.ML.Tests.LayoutTests.UsesTheCheckoutsTools"
LIGHTGBM_VERSION = "3.3.5"
FILES = {
    ".gitignore": ".dotnet\nartifacts\n",
    ".gitmodules": '[submodule "libmf"]\npath = src/Native/MatrixFactorizationNative/libmf\n',
    # conda-forge has no such SDK.
    "global.json": '{"tools": {"dotnet": "99.0.100-alpha.1"}}',
    "NuGet.config": '<configuration><packageSources><clear/><add key="local" value="feed"/></packageSources></configuration>',
    "Directory.Build.props": f"""
        <Project><PropertyGroup>
          <TargetFramework>net10.0</TargetFramework>
          <ImplicitUsings>enable</ImplicitUsings>
          <UseAppHost>false</UseAppHost>
          <LightGBMVersion>{LIGHTGBM_VERSION}</LightGBMVersion>
          <TestRunnerName>XUnit</TestRunnerName>
          <XUnitRunnerConsoleVersion>2.9.3</XUnitRunnerConsoleVersion>
          <BaseOutputPath>$(MSBuildThisFileDirectory)artifacts/bin/$(MSBuildProjectName)/</BaseOutputPath>
        </PropertyGroup></Project>
        """,
    "eng/common/build.sh": """
        set -e
        case "$*" in *"--projects $PWD/src/Native/Native.proj"*) ;; *) exit 1 ;; esac
        mkdir -p artifacts/bin/Native
        ${HOST_COMPILER:-clang} -fPIC -c src/Native/native.c -o artifacts/native.o
        ${HOST_COMPILER:-clang} -shared artifacts/native.o -o artifacts/bin/Native/libCpuMathNative.so
        dotnet build eng/runner -nodeReuse:false -p:UseSharedCompilation=false \\
            -o ~/.nuget/packages/xunit.runner.console/2.9.3/tools/net6.0
        """,
    "eng/runner/xunit.console.csproj": '<Project Sdk="Microsoft.NET.Sdk"><PropertyGroup><OutputType>Exe</OutputType></PropertyGroup></Project>',
    "eng/runner/Program.cs": """
        var name = args[Array.IndexOf(args, "-method") + 1];
        var (type, method) = (name[..name.LastIndexOf('.')], name.Split('.')[^1]);
        System.Reflection.Assembly.LoadFrom(args[0]).GetType(type).GetMethod(method).Invoke(null, null);
        File.WriteAllText(args[Array.IndexOf(args, "-xml") + 1],
            $"<assemblies><assembly><collection><test name='{name}' type='{type}' method='{method}' result='Pass'/></collection></assembly></assemblies>");
        """,
    "src/Microsoft.ML.Core/Microsoft.ML.Core.csproj": '<Project Sdk="Microsoft.NET.Sdk"/>',
    "src/Native/Native.proj": "<Project/>",
    "src/Native/native.c": "int GetAnswer(void) { return 42; }\n",
    "test/Microsoft.ML.Tests/Microsoft.ML.Tests.csproj": """
        <Project Sdk="Microsoft.NET.Sdk">
          <PropertyGroup>
            <GenerateRuntimeConfigurationFiles>true</GenerateRuntimeConfigurationFiles>
            <CopyLocalLockFileAssemblies>true</CopyLocalLockFileAssemblies>
          </PropertyGroup>
          <ItemGroup>
            <PackageReference Include="LightGBM" Version="$(LightGBMVersion)"/>
            <None Include="../../artifacts/bin/Native/*.so" CopyToOutputDirectory="PreserveNewest" Link="%(Filename).so"/>
          </ItemGroup>
        </Project>
        """,
    "test/Microsoft.ML.Tests/LayoutTests.cs": """
        using System.Runtime.InteropServices;
        namespace Microsoft.ML.Tests;
        public class LayoutTests {
            [DllImport("CpuMathNative")] static extern int GetAnswer();
            static void Check(bool isTrue, string message) { if (!isTrue) throw new Exception(message); }
            public static void UsesTheCheckoutsTools() {
                Check(Environment.ProcessPath.EndsWith("/.dotnet/dotnet"), Environment.ProcessPath);
                Check(GetAnswer() == 42, "wrong native library");
                var library = NativeLibrary.Load("lib_lightgbm", typeof(LayoutTests).Assembly, null);
                Check(!NativeLibrary.TryGetExport(library, "LGBM_GetMaxThreads", out _), "LightGBM 4 is loaded");
                Check(!File.Exists("/usr/lib/lib_lightgbm.so"), "another LightGBM is installed");
            }
        }
        """,
}


@pytest.fixture
def checkout(project):
    for name, text in FILES.items():
        project.write_file(name, text)
    return project


@pytest.fixture(scope="module")
def sdk_directory(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("sdk")
    install_packages(CondaRequest(("dotnet-sdk 10.*",)), prefix)
    return prefix / "lib/dotnet"


@pytest.fixture
def sdk_url(sdk_directory, tmp_path):
    """The URL of an SDK archive on the loopback interface, which replaces Microsoft's download server."""
    (tmp_path / "server").mkdir()
    with tarfile.open(tmp_path / "server/sdk.tar", "w", dereference=True) as archive:
        archive.add(sdk_directory, ".")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "server")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/sdk.tar"
        server.shutdown()


def write_lightgbm_package(checkout, download_directory):
    """Write a NuGet package, with the library of the pinned wheel, to the checkout's feed."""
    command = [sys.executable, "-m", "pip", "download", "--no-deps", f"lightgbm=={LIGHTGBM_VERSION}"]
    subprocess.run(command, cwd=download_directory, check=True)
    (checkout.root / "feed").mkdir()
    with (
        zipfile.ZipFile(next(download_directory.glob("*.whl"))) as wheel,
        zipfile.ZipFile(checkout.root / f"feed/LightGBM.{LIGHTGBM_VERSION}.nupkg", "w") as package,
    ):
        package.writestr("runtimes/linux-x64/native/lib_lightgbm.so", wheel.read("lightgbm/lib_lightgbm.so"))
        package.writestr(
            "LightGBM.nuspec",
            f"<package><metadata><id>LightGBM</id><version>{LIGHTGBM_VERSION}</version>"
            "<authors>a</authors><description>a</description></metadata></package>",
        )


def test_unusable_checkout_or_condition_is_reported_before_any_build_step(checkout):
    def get_reason(*arguments):
        result = checkout.run_json(TEST_NAME, *arguments, *ONE_ATTEMPT)
        assert "installing" not in result.stderr
        return get_notes(result.row)

    assert "has no eng/common/tools.sh" in get_reason()
    checkout.write_file("eng/common/tools.sh", "")
    assert "lacks submodules (src/Native/MatrixFactorizationNative/libmf)" in get_reason()
    assert "-p:LightGBMVersion=VERSION" in get_reason("-c", "package.lightgbm=4.6.0")


@pytest.mark.long
def test_checkout_uses_its_own_sdk_runner_and_lightgbm(checkout, sdk_url, tmp_path):
    checkout.write_file("src/Native/MatrixFactorizationNative/libmf/mf.h", "")
    checkout.write_file(
        "eng/common/tools.sh",
        f"function InitializeDotNetCli {{ mkdir .dotnet; curl -sS --noproxy '*' {sdk_url} | tar -x -C .dotnet; }}\n",
    )
    write_lightgbm_package(checkout, tmp_path)
    result = checkout.run_json(TEST_NAME, "-p", NATIVE, "-c", "network=none", *ONE_ATTEMPT, cwd="test")
    assert_all_rows_pass(result)
    assert result.row["test"] == f"test/Microsoft.ML.Tests/Microsoft.ML.Tests.csproj::{TEST_NAME}"
    assert result.get_fingerprint()["dotnet"].startswith("10.0.")
    assert "clang" in result.get_fingerprint()["compiler"]
    assert sum(count_compilations(result.stderr)) == 1


@pytest.mark.long
@pytest.mark.needs("cc")
def test_host_row_uses_the_checkouts_sdk_and_build(checkout, sdk_directory, tmp_path):
    checkout.write_file("eng/common/tools.sh", "")
    shutil.copytree(sdk_directory, checkout.root / ".dotnet", copy_function=os.link)
    write_lightgbm_package(checkout, tmp_path)
    checkout.env |= {"HOME": str(tmp_path), "HOST_COMPILER": "cc", "DOTNET_CLI_TELEMETRY_OPTOUT": "1"}
    checkout.run_shell(
        'PATH=$PWD/.dotnet:$PATH bash eng/common/build.sh --projects "$PWD/src/Native/Native.proj"'
    )
    result = checkout.run_json(TEST_NAME, *ONE_ATTEMPT)
    assert_all_rows_pass(result)
    assert result.row["platform"] == "host"
