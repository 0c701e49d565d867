// Protobuf's collectors of errors, whose methods were renamed in release 22.
#ifndef TROUPE_RUNTIME_IO_PROTOS_ERROR_COLLECTORS_H_
#define TROUPE_RUNTIME_IO_PROTOS_ERROR_COLLECTORS_H_

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/stubs/common.h>

#include <string>

#include "absl/strings/string_view.h"

#if GOOGLE_PROTOBUF_VERSION >= 4022000
#define TROUPE_COLLECT(what) Record##what
#else
#define TROUPE_COLLECT(what) Add##what
#endif

namespace troupe {

#if GOOGLE_PROTOBUF_VERSION >= 4022000
using CollectedText = absl::string_view;
#else
using CollectedText = const std::string&;
#endif

// For the text parser. As it is, it ignores everything.
class TextErrors : public google::protobuf::io::ErrorCollector {
 public:
  virtual void OnError(int /*line*/, int /*column*/,
                       absl::string_view /*message*/) {}
  virtual void OnWarning(int /*line*/, int /*column*/,
                         absl::string_view /*message*/) {}

 private:
  void TROUPE_COLLECT(Error)(int line, int column,
                             CollectedText message) final {
    OnError(line, column, message);
  }
  void TROUPE_COLLECT(Warning)(int line, int column,
                               CollectedText message) final {
    OnWarning(line, column, message);
  }
};

class DescriptorErrors
    : public google::protobuf::DescriptorPool::ErrorCollector {
 public:
  virtual void OnError(absl::string_view element,
                       absl::string_view message) = 0;

 private:
  void TROUPE_COLLECT(Error)(CollectedText /*file*/, CollectedText element,
                             const google::protobuf::Message* /*descriptor*/,
                             ErrorLocation /*location*/,
                             CollectedText message) final {
    OnError(element, message);
  }
};

}  // namespace troupe

#undef TROUPE_COLLECT

#endif  // TROUPE_RUNTIME_IO_PROTOS_ERROR_COLLECTORS_H_
