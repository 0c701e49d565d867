// What takes the place of api/ in a build that could not get PJRT's header.
#include "runtime/pjrt/plugin.h"

namespace troupe {

absl::StatusOr<std::shared_ptr<PluginClient>> PluginClient::Open(
    const std::string& path, const Options& /*options*/) {
  return FailedPrecondition(
      "cannot load the plug-in ", path,
      ", as Troupe was built without pjrt_c_api.h; install PyPI's "
      "xla-cpu-pjrt, "
      "or set PJRT_INCLUDE_DIR to the header's folder, and build again");
}

}  // namespace troupe
