#ifndef TROUPE_CLIENT_CPP_SESSION_INTERNALS_H_
#define TROUPE_CLIENT_CPP_SESSION_INTERNALS_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "troupe/session.h"

namespace troupe {

struct Model;

// What the C API needs of a Session beyond its public face.
struct SessionInternals {
  // As Session::Load, of a model that has been read.
  static absl::StatusOr<std::unique_ptr<Session>> Load(
      const Model& model, const SessionOptions& options);

  // Of the accelerators, with which its devices() end.
  static std::vector<int64_t> MemoryOfGpus(const Session& session);
};

}  // namespace troupe

#endif  // TROUPE_CLIENT_CPP_SESSION_INTERNALS_H_
