// The file whose holders may use a standing cluster; see docs/security.md.
#ifndef TROUPE_CLUSTER_LAUNCH_CREDENTIALS_H_
#define TROUPE_CLUSTER_LAUNCH_CREDENTIALS_H_

#include <memory>

#include "actors/network/tls_context.h"
#include "cluster/launch/cluster_options.h"
#include "runtime/io/file_system.h"

namespace troupe {

enum class IfMissing { kFail, kMake };

// The user's credentials, or null if the options or TROUPE_INSECURE ask for no
// TLS. Of processes that make them at once, all end up with the same.
absl::StatusOr<std::shared_ptr<const TlsContext>> LoadCredentials(
    const ClusterOptions& options, IfMissing if_missing,
    const FileSystem& disk = FileSystem::Local());

}  // namespace troupe

#endif  // TROUPE_CLUSTER_LAUNCH_CREDENTIALS_H_
