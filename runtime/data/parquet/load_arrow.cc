#include "runtime/data/parquet/load_arrow.h"

#include <dlfcn.h>

#include <string>

#include "runtime/core/status.h"
#include "runtime/data/parquet/arrow_version.h"
#include "runtime/io/installed_library.h"

namespace troupe {
namespace {

constexpr char kArrowModuleFile[] = "libtroupe_parquet.so";

// Their symbols stay out of the process's own scope.
absl::StatusOr<void*> OpenPrivately(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr)
    return FailedPrecondition("cannot load ", path, " for Parquet: ", dlerror(),
                              "; run \"pip install ", kArrowRequirement, "\"");
  return library;
}

void* AlreadyLoaded(const char* soname) {
  return dlopen(soname, RTLD_LAZY | RTLD_LOCAL | RTLD_NOLOAD);
}

absl::StatusOr<void*> OpenArrowModule() {
  if (void* module = AlreadyLoaded(kArrowModuleFile)) return module;
  TROUPE_ASSIGN_OR_RETURN(const std::string module,
                          FindOwnModule(kArrowModuleFile));
  // The module asks for Arrow by name, and so gets the copy that is loaded.
  // Python may have imported it, and a process must not hold two.
  if (AlreadyLoaded(kParquetLibrary) == nullptr) {
    const std::string title =
        absl::StrCat("pyarrow ", kArrowRelease, ", which Parquet files need,");
    TROUPE_ASSIGN_OR_RETURN(
        const std::string parquet,
        FindPipLibrary({.title = title.c_str(),
                        .variable = "TROUPE_PARQUET_LIBRARY",
                        .parent = ".",
                        .package = "pyarrow",
                        .file = kParquetLibrary,
                        .requirement = kArrowRequirement}));
    TROUPE_RETURN_IF_ERROR(OpenPrivately(parquet).status());
  }
  return OpenPrivately(module);
}

}  // namespace

absl::StatusOr<const ArrowModule*> LoadArrow() {
  if (!kIsBuiltWithArrow)
    return FailedPrecondition(
        "this Troupe was built without pyarrow, which Parquet files need; run "
        "\"pip install pyarrow\" and build Troupe again");
  TROUPE_ASSIGN_OR_RETURN(void* module, OpenArrowModule());
  const auto enter = reinterpret_cast<decltype(&TroupeArrowModule)>(
      dlsym(module, "TroupeArrowModule"));
  const ArrowModule* arrow = enter ? enter(kArrowModuleVersion) : nullptr;
  if (arrow == nullptr)
    return FailedPrecondition(kArrowModuleFile,
                              " belongs to another version of Troupe; build or "
                              "install Troupe again");
  return arrow;
}

}  // namespace troupe
