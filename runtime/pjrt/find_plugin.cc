#include "runtime/pjrt/find_plugin.h"

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <optional>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "runtime/core/status.h"
#include "runtime/io/file_system.h"
#include "runtime/io/user_path.h"

namespace troupe {
namespace {

// A plug-in lies at SITE-PACKAGES/`parent`/`package`*/`file`.
struct PluginPackage {
  const char* title;
  const char* variable;
  const char* parent;
  const char* package;
  const char* file;
  const char* requirement;  // What pip is to install.
};

// The paths in `folder` whose names start so, the last by name first, since
// that is the newest version. A folder that cannot be read has none, so that it
// does not hide the places after it.
std::vector<std::string> EntriesStarting(const std::string& folder,
                                         absl::string_view start) {
  std::vector<std::string> paths;
  for (const std::string& name :
       FileSystem::Local().ListIfPresent(folder).value_or(
           std::vector<std::string>())) {
    if (absl::StartsWith(name, start))
      paths.insert(paths.begin(), absl::StrCat(folder, "/", name));
  }
  return paths;
}

std::vector<std::string> SitesNearTroupe() {
  std::vector<std::string> binaries = {"/proc/self/exe"};
  // For a program, dladdr gives whatever name it was started by.
  if (Dl_info own = {};
      dladdr(reinterpret_cast<void*>(&SitesNearTroupe), &own) != 0 &&
      absl::StrContains(absl::NullSafeStringView(own.dli_fname), ".so"))
    binaries.insert(binaries.begin(), own.dli_fname);
  std::vector<std::string> sites;
  for (const std::string& binary : binaries) {
    const absl::StatusOr<std::string> path =
        FileSystem::Local().Canonical(binary);
    if (!path.ok()) continue;
    const std::string prefix = ParentFolder(ParentFolder(*path));
    sites.push_back(prefix);
    for (const char* libraries : {"/lib", "/venv/lib"}) {
      for (const std::string& python :
           EntriesStarting(prefix + libraries, "python3")) {
        sites.push_back(python + "/site-packages");
        sites.push_back(python + "/dist-packages");
      }
    }
  }
  return sites;
}

// Without the working folder, whose files nobody has asked to load.
std::vector<std::string> SitesOfPython() {
  FILE* python = popen(
      "python3 -c 'import sys; print(*sys.path, sep=chr(10))' "
      "</dev/null 2>/dev/null",
      "re");
  if (python == nullptr) return {};
  std::string lines;
  for (int c = 0; (c = std::fgetc(python)) != EOF;)
    lines.push_back(static_cast<char>(c));
  pclose(python);
  return absl::StrSplit(lines, '\n', [](absl::string_view line) {
    return absl::StartsWith(line, "/");
  });
}

bool IsPluginFile(const std::string& path) {
  return FileSystem::Local().KindOf(path).value_or(FileKind::kAbsent) ==
         FileKind::kFile;
}

std::optional<std::string> PluginIn(const std::vector<std::string>& sites,
                                    const PluginPackage& plugin) {
  for (const std::string& site : sites) {
    for (const std::string& package : EntriesStarting(
             absl::StrCat(site, "/", plugin.parent), plugin.package)) {
      std::string path = absl::StrCat(package, "/", plugin.file);
      if (IsPluginFile(path)) return path;
    }
  }
  return std::nullopt;
}

absl::StatusOr<std::string> FindPlugin(const PluginPackage& plugin) {
  if (const char* named = std::getenv(plugin.variable);
      named != nullptr && *named != '\0') {
    absl::StatusOr<std::string> path = AbsoluteUserPath(named);
    TROUPE_RETURN_IF_ERROR(Annotate(path.status(), plugin.variable));
    if (IsPluginFile(*path)) return path;
    return FailedPrecondition(plugin.variable, " names ", *path,
                              ", which is not a file; set it to the path of ",
                              plugin.file, ", or unset it");
  }
  for (const auto sites : {SitesNearTroupe, SitesOfPython}) {
    if (std::optional<std::string> path = PluginIn(sites(), plugin))
      return *std::move(path);
  }
  return FailedPrecondition(
      plugin.title, " is not installed; run \"pip install ", plugin.requirement,
      "\", or set ", plugin.variable, " to the path of ", plugin.file);
}

}  // namespace

absl::StatusOr<std::string> FindCpuPlugin() {
  return FindPlugin({.title = "XLA's CPU plug-in",
                     .variable = "TROUPE_CPU_PLUGIN",
                     .parent = "xla_plugins",
                     .package = "xla_cpu_pjrt",
                     .file = "xla_cpu_pjrt.so",
                     .requirement = "xla-cpu-pjrt==0.0.1"});
}

absl::StatusOr<std::string> FindGpuPlugin() {
  return FindPlugin({.title = "the CUDA plug-in that device=gpu needs",
                     .variable = "TROUPE_GPU_PLUGIN",
                     .parent = "jax_plugins",
                     .package = "xla_cuda",
                     .file = "xla_cuda_plugin.so",
                     .requirement = "'jax-cuda13-plugin[with-cuda]'"});
}

}  // namespace troupe
