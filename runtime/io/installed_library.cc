#include "runtime/io/installed_library.h"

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
    sites.push_back(prefix + "/lib");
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

bool IsLibraryFile(const std::string& path) {
  return FileSystem::Local().KindOf(path).value_or(FileKind::kAbsent) ==
         FileKind::kFile;
}

std::optional<std::string> LibraryIn(const std::vector<std::string>& sites,
                                     const PipLibrary& library) {
  for (const std::string& site : sites) {
    for (const std::string& package : EntriesStarting(
             absl::StrCat(site, "/", library.parent), library.package)) {
      std::string path = absl::StrCat(package, "/", library.file);
      if (IsLibraryFile(path)) return path;
    }
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<std::string> FindPipLibrary(const PipLibrary& library) {
  if (const char* named = std::getenv(library.variable);
      named != nullptr && *named != '\0') {
    absl::StatusOr<std::string> path = AbsoluteUserPath(named);
    TROUPE_RETURN_IF_ERROR(Annotate(path.status(), library.variable));
    if (IsLibraryFile(*path)) return path;
    return FailedPrecondition(library.variable, " names ", *path,
                              ", which is not a file; set it to the path of ",
                              library.file, ", or unset it");
  }
  for (const auto sites : {SitesNearTroupe, SitesOfPython}) {
    if (std::optional<std::string> path = LibraryIn(sites(), library))
      return *std::move(path);
  }
  return FailedPrecondition(library.title,
                            " is not installed; run \"pip install ",
                            library.requirement, "\", or set ",
                            library.variable, " to the path of ", library.file);
}

absl::StatusOr<std::string> FindOwnModule(const std::string& file) {
  for (const std::string& site : SitesNearTroupe()) {
    std::string path = absl::StrCat(site, "/troupe/", file);
    if (IsLibraryFile(path)) return path;
  }
  return FailedPrecondition("Troupe's own file lib/troupe/", file,
                            " is missing; build or install Troupe again");
}

}  // namespace troupe
