#include <google/protobuf/util/json_util.h>
#include <google/protobuf/util/type_resolver.h>
#include <google/protobuf/util/type_resolver_util.h>

#include <utility>

#include "runtime/core/status.h"
#include "runtime/io/protos/message_codec.h"
#include "runtime/io/protos/message_type.h"

namespace troupe {
namespace {

class PooledJsonReader final : public JsonExampleReader {
 public:
  explicit PooledJsonReader(MessageType example)
      : example_(std::move(example)),
        url_(absl::StrCat("/", example_.descriptor->full_name())),
        resolver_(google::protobuf::util::NewTypeResolverForDescriptorPool(
            "", example_.pool.get())) {}

  absl::StatusOr<std::string> Read(const std::string& json) const override {
    std::string bytes;
    const auto status = google::protobuf::util::JsonToBinaryString(
        resolver_.get(), url_, json, &bytes);
    if (status.ok()) return bytes;
    return InvalidArgument("it is not an Example in JSON: ",
                           std::string(status.message()));
  }

 private:
  const MessageType example_;
  const std::string url_;
  const std::unique_ptr<google::protobuf::util::TypeResolver> resolver_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<JsonExampleReader>> JsonExampleReader::Create() {
  TROUPE_ASSIGN_OR_RETURN(
      MessageType example,
      MessageType::Find("tensorflow.Example", "local://", FileAccess()));
  return std::make_unique<PooledJsonReader>(std::move(example));
}

}  // namespace troupe
