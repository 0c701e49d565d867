#include "cluster/mpi/load_mpi.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <optional>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "cluster/mpi/launcher.h"
#include "runtime/core/status.h"
#include "runtime/io/installed_library.h"

namespace troupe {
namespace {

// The libraries that share one binary interface.
struct MpiFamily {
  const char* name;
  const char* module;
  const char* slurm_type;
  const char* headers;              // Debian's package.
  absl::string_view library_names;  // With spaces between them.
};
constexpr MpiFamily kOpenMpiFamily = {"Open MPI", "libtroupe_openmpi.so",
                                      "pmix", "libopenmpi-dev", "libmpi.so.40"};
// Intel MPI, MVAPICH and Cray's MPI belong to it.
constexpr MpiFamily kMpichFamily = {
    "MPICH", "libtroupe_mpich.so", "pmi2", "libmpich-dev",
    "libmpi.so.12 libmpich.so.12 libmpi_cray.so.12 libmpi_gnu.so.12"};

// A module has no other way to find the library's symbols.
constexpr int kForModules = RTLD_LAZY | RTLD_GLOBAL;

struct MpiLibrary {
  const MpiFamily* family;
  void* handle;
};

// Of the first family that has one with this before its name.
std::optional<MpiLibrary> OpenMpiLibrary(
    const std::vector<const MpiFamily*>& families, const std::string& before,
    int flags = 0) {
  for (const MpiFamily* family : families) {
    for (absl::string_view name : absl::StrSplit(family->library_names, ' ')) {
      if (void* handle =
              dlopen(absl::StrCat(before, name).c_str(), kForModules | flags))
        return MpiLibrary{family, handle};
    }
  }
  return std::nullopt;
}

// A process can have only one, so this is the only choice.
absl::StatusOr<std::optional<MpiLibrary>> MpiOfProgram() {
  if (std::optional<MpiLibrary> library =
          OpenMpiLibrary({&kOpenMpiFamily, &kMpichFamily}, "", RTLD_NOLOAD))
    return library;
  Dl_info holder = {};
  void* const function = dlsym(RTLD_DEFAULT, "PMPI_Init");
  if (function == nullptr || dladdr(function, &holder) == 0)
    return std::nullopt;
  return FailedPrecondition("this program has the MPI of ", holder.dli_fname,
                            ", which Troupe cannot use; it needs the shared "
                            "library of Open MPI 3 or later, or of "
                            "MPICH or a relative with its binary interface");
}

// Best first, and only those whose module was built if there are any such.
std::vector<const MpiFamily*> FamiliesFor(const Launcher& launcher) {
  std::vector<const MpiFamily*> families = {&kOpenMpiFamily, &kMpichFamily};
  if (launcher.kind == Launcher::Kind::kOpenMpi) families = {&kOpenMpiFamily};
  if (launcher.kind == Launcher::Kind::kHydra) families = {&kMpichFamily};
  if (launcher.kind == Launcher::Kind::kPmi)
    families = {&kMpichFamily, &kOpenMpiFamily};
  std::vector<const MpiFamily*> built = families;
  std::erase_if(built, [](const MpiFamily* family) {
    return !FindOwnModule(family->module).ok();
  });
  return built.empty() ? families : built;
}

// An environment module may put only the programs on a path.
std::vector<std::string> PlacesOfMpi() {
  for (absl::string_view folder :
       absl::StrSplit(absl::NullSafeStringView(std::getenv("PATH")), ':',
                      absl::SkipEmpty())) {
    if (folder[0] == '/' &&
        access(absl::StrCat(folder, "/mpiexec").c_str(), X_OK) == 0)
      return {absl::StrCat(folder, "/../lib/"),
              absl::StrCat(folder, "/../lib64/"), ""};
  }
  return {""};
}

absl::StatusOr<MpiLibrary> ChooseMpiLibrary() {
  TROUPE_ASSIGN_OR_RETURN(std::optional<MpiLibrary> library, MpiOfProgram());
  if (library) return *library;
  if (const char* named = std::getenv("TROUPE_MPI_LIBRARY");
      named != nullptr && *named != '\0') {
    if (dlopen(named, RTLD_LAZY | RTLD_LOCAL) == nullptr)
      return FailedPrecondition(
          "TROUPE_MPI_LIBRARY cannot be loaded: ", dlerror(),
          "; set it to the path of your MPI's libmpi.so, or unset it");
    TROUPE_ASSIGN_OR_RETURN(library, MpiOfProgram());
    if (library) return *library;
    return FailedPrecondition(
        "TROUPE_MPI_LIBRARY names ", named,
        ", which is not the library of Open MPI or of MPICH or a relative");
  }
  const Launcher launcher = Launcher::OfThisProcess();
  const std::vector<const MpiFamily*> families = FamiliesFor(launcher);
  for (const std::string& place : PlacesOfMpi()) {
    if ((library = OpenMpiLibrary(families, place))) return *library;
  }
  return FailedPrecondition(
      launcher.kind == Launcher::Kind::kNone
          ? ""
          : absl::StrCat("this process was started by ", launcher.name,
                         ", but "),
      "no library of ",
      absl::StrJoin(families, " or ",
                    [](std::string* text, const MpiFamily* family) {
                      *text += family->name;
                    }),
      " can be found; install one, load your site's MPI module, or set "
      "TROUPE_MPI_LIBRARY to the path of its libmpi.so");
}

}  // namespace

std::string LoadedMpi::Description() const {
  std::array<char, 128> text{};
  module->Describe(text.data(), text.size());
  std::string description = absl::StrCat(text.data(), " (", path, ")");
  absl::RemoveExtraAsciiWhitespace(&description);
  return description;
}

absl::StatusOr<LoadedMpi> LoadMpi() {
  TROUPE_ASSIGN_OR_RETURN(const MpiLibrary library, ChooseMpiLibrary());
  const MpiFamily& family = *library.family;
  link_map* loaded = nullptr;
  dlinfo(library.handle, RTLD_DI_LINKMAP, static_cast<void*>(&loaded));
  const absl::StatusOr<std::string> path = FindOwnModule(family.module);
  if (!path.ok())
    return FailedPrecondition(
        "this Troupe has no module for ", family.name, ", whose library is ",
        loaded->l_name, "; install that MPI's headers, as by \"apt install ",
        family.headers, "\", and build Troupe again");
  void* const module = dlopen(path->c_str(), RTLD_NOW | RTLD_LOCAL);
  if (module == nullptr)
    return FailedPrecondition(
        "Troupe's module for ", family.name, " does not suit ", loaded->l_name,
        ": ", dlerror(), "; build Troupe again with that MPI's headers");
  const auto enter = reinterpret_cast<decltype(&TroupeMpiModule)>(
      dlsym(module, "TroupeMpiModule"));
  const MpiModule* const mpi = enter ? enter(MpiModule::kVersion) : nullptr;
  if (mpi == nullptr)
    return FailedPrecondition(
        *path,
        " belongs to another version of Troupe; build or install Troupe again");
  return LoadedMpi{mpi, loaded->l_name, family.name, family.slurm_type};
}

}  // namespace troupe
