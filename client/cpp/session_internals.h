#ifndef TROUPE_CLIENT_CPP_SESSION_INTERNALS_H_
#define TROUPE_CLIENT_CPP_SESSION_INTERNALS_H_

#include <memory>

#include "troupe/session.h"

namespace troupe {

struct Model;

// What the C API needs of a Session beyond its public face.
struct SessionInternals {
  // As Session::Load, of a model that has been read.
  static absl::StatusOr<std::unique_ptr<Session>> Load(
      const Model& model, const SessionOptions& options);
};

}  // namespace troupe

#endif  // TROUPE_CLIENT_CPP_SESSION_INTERNALS_H_
