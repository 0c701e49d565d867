#include "runtime/io/unicode/load_icu.h"

#include <dlfcn.h>

#include <string>

#include "runtime/core/status.h"
#include "runtime/io/installed_library.h"

namespace troupe {

absl::StatusOr<const IcuModule*> LoadIcu() {
  constexpr char kFile[] = "libtroupe_unicode.so";
  void* module = dlopen(kFile, RTLD_LAZY | RTLD_LOCAL | RTLD_NOLOAD);
  if (module == nullptr) {
    TROUPE_ASSIGN_OR_RETURN(const std::string path, FindOwnModule(kFile));
    module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  }
  if (module == nullptr) {
    return FailedPrecondition(
        "cannot load ICU, which this op needs for Unicode text: ", dlerror(),
        "; install the ICU that Troupe was built with, as by \"apt install "
        "libicu-dev\"");
  }
  const auto enter = reinterpret_cast<decltype(&TroupeIcuModule)>(
      dlsym(module, "TroupeIcuModule"));
  const IcuModule* icu = enter ? enter(IcuModule::kVersion) : nullptr;
  if (icu == nullptr) {
    return FailedPrecondition(kFile,
                              " belongs to another version of Troupe; build or "
                              "install Troupe again");
  }
  return icu;
}

}  // namespace troupe
