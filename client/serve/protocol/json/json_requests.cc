#include "client/serve/protocol/json/json_requests.h"

#include <algorithm>
#include <array>
#include <optional>

#include "client/serve/protocol/json/json_number.h"
#include "client/serve/protocol/json/tensor_builder.h"
#include "proto/example.pb.h"
#include "runtime/core/status.h"
#include "runtime/data/table/column_names.h"

namespace troupe {
namespace {

// Follows the keys of a request's outermost object, and keeps the signature's
// name. Keys that mean nothing are passed over, as clients count on that.
class RequestMembers {
 public:
  enum Member { kInstances, kInputs, kExamples, kContext, kSignature, kOther };

  absl::Status Take(const JsonToken& token) {
    if (token.depth > 1) return absl::OkStatus();
    if (token.kind == JsonToken::kKey) {
      current_ = static_cast<Member>(std::ranges::find(kKeys, token.text) -
                                     kKeys.begin());
      if (std::exchange(is_seen_[current_], true) && current_ != kOther)
        return InvalidArgument("the body has ", Quoted(token.text), " twice");
    } else if (current_ == kSignature) {
      if (token.kind != JsonToken::kString)
        return InvalidArgument("'signature_name' must be a string, not ",
                               token.Describe());
      signature_ = std::string(token.text);
    }
    return absl::OkStatus();
  }

  Member current() const { return current_; }
  bool has(Member member) const { return is_seen_[member]; }
  const std::string& signature() const { return signature_; }

 private:
  static constexpr std::array<absl::string_view, kOther> kKeys = {
      "instances", "inputs", "examples", "context", "signature_name"};

  Member current_ = kOther;
  std::array<bool, kOther + 1> is_seen_ = {};
  std::string signature_;
};

// Reads the value of "instances" or "inputs" into a signature's feeds.
class FeedsSink final : public JsonSink {
 public:
  FeedsSink(const Signature& signature, bool is_by_rows)
      : inputs_(signature.inputs),
        is_by_rows_(is_by_rows),
        is_given_(inputs_.size()) {
    builders_.reserve(inputs_.size());
    for (const SignatureTensor& input : inputs_)
      builders_.emplace_back(input.dtype);
  }

  absl::Status Take(const JsonToken& token) override {
    if (!is_by_rows_) return TakeItem(token, /*item_depth=*/1);
    const absl::Status status =
        token.depth == 1 ? TakeListOfRows(token) : TakeItem(token, 2);
    // TensorFlow Serving gives this code for any fault in a row.
    return status.ok() ? status : InvalidArgument(status.message());
  }

  const char* TakeMoreNumbers(const char* at, const char* end) override {
    return current_ < 0 ? at : builders_[current_].TakeMoreNumbers(at, end);
  }

  absl::StatusOr<std::vector<Tensor>> Finish() {
    std::vector<Tensor> feeds(builders_.size());
    for (size_t i = 0; i < feeds.size(); ++i) {
      TROUPE_ASSIGN_OR_RETURN(feeds[i], builders_[i].Finish());
    }
    return feeds;
  }

 private:
  absl::Status TakeListOfRows(const JsonToken& token) {
    if (token.kind != JsonToken::kBeginList &&
        token.kind != JsonToken::kEndList)
      return InvalidArgument("'instances' must be a list, not ",
                             token.Describe());
    if (token.kind == JsonToken::kEndList && items_ == 0)
      return InvalidArgument("'instances' is empty");
    for (TensorBuilder& builder : builders_)
      TROUPE_RETURN_IF_ERROR(builder.Take(token));
    return absl::OkStatus();
  }

  // An item is a row, or all of "inputs": a bare value, or an object.
  absl::Status TakeItem(const JsonToken& token, int item_depth) {
    if (token.depth == item_depth) {
      if (token.kind == JsonToken::kEndObject) return CheckAllGiven();
      if (token.kind != JsonToken::kEndList)
        TROUPE_RETURN_IF_ERROR(BeginItem(token));
      if (is_named_) return absl::OkStatus();
    } else if (token.depth == item_depth + 1 && token.kind == JsonToken::kKey) {
      return ChooseInput(token.text);
    }
    if (current_ < 0) return absl::OkStatus();
    const absl::Status status = builders_[current_].Take(token);
    if (status.ok()) return status;
    return Annotate(status, "input " + Quoted(inputs_[current_].key));
  }

  absl::Status BeginItem(const JsonToken& token) {
    const bool is_object = token.kind == JsonToken::kBeginObject;
    if (items_++ > 0 && is_object != is_named_)
      return InvalidArgument("'instances' mixes objects and bare values");
    is_named_ = is_object;
    if (!is_named_ && inputs_.size() != 1)
      return InvalidArgument(is_by_rows_ ? "each of 'instances'" : "'inputs'",
                             " must be an object with the signature's inputs: ",
                             KeysText(inputs_));
    current_ = is_named_ ? -1 : 0;
    std::fill(is_given_.begin(), is_given_.end(), false);
    return absl::OkStatus();
  }

  // As in TensorFlow Serving, "inputs" may have keys to spare, and a row not.
  absl::Status ChooseInput(absl::string_view key) {
    current_ = PositionOfKey(inputs_, key);
    if (current_ < 0) {
      if (!is_by_rows_) return absl::OkStatus();
      return InvalidArgument(ItemName(), " has the unknown input ", Quoted(key),
                             "; the signature has ", KeysText(inputs_));
    }
    if (is_given_[current_])
      return InvalidArgument(ItemName(), " has ", Quoted(key), " twice");
    is_given_[current_] = true;
    return absl::OkStatus();
  }

  absl::Status CheckAllGiven() const {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (!is_given_[i])
        return InvalidArgument(ItemName(), " lacks the input ",
                               Quoted(inputs_[i].key));
    }
    return absl::OkStatus();
  }

  std::string ItemName() const {
    return is_by_rows_ ? absl::StrCat("instances[", items_ - 1, "]")
                       : "'inputs'";
  }

  const std::vector<SignatureTensor>& inputs_;
  const bool is_by_rows_;
  std::vector<TensorBuilder> builders_;
  std::vector<bool> is_given_;  // In this item.
  int64_t items_ = 0;           // Exact only if they are named.
  bool is_named_ = false;
  int current_ = -1;  // The input whose value is being read.
};

// The feeds are read for the signature that has been named by then. Their error
// waits for the body's end, since another may yet be named.
class PredictSink final : public JsonSink {
 public:
  PredictSink(const Signatures& signatures, std::optional<std::string> name)
      : signatures_(signatures), assumed_name_(std::move(name)) {}

  absl::Status Take(const JsonToken& token) override {
    TROUPE_RETURN_IF_ERROR(members_.Take(token));
    if (!IsInFeeds()) return absl::OkStatus();
    if (token.depth == 1 && token.kind == JsonToken::kKey) return BeginFeeds();
    if (error_.ok()) error_ = feeds_->Take(token);
    return absl::OkStatus();
  }

  const char* TakeMoreNumbers(const char* at, const char* end) override {
    return IsInFeeds() && error_.ok() ? feeds_->TakeMoreNumbers(at, end) : at;
  }

  const std::string& name() const { return members_.signature(); }
  bool WasNamedTooLate() const {
    if (!assumed_name_ || *assumed_name_ == name()) return false;
    return ChooseSignature(signatures_, name()).value_or(nullptr) !=
               request_.signature ||
           request_.signature == nullptr;
  }

  absl::StatusOr<JsonRequest> Finish() {
    TROUPE_RETURN_IF_ERROR(error_);
    if (feeds_ == nullptr)
      return InvalidArgument("the body needs 'instances' or 'inputs'");
    TROUPE_ASSIGN_OR_RETURN(request_.feeds, feeds_->Finish());
    return std::move(request_);
  }

 private:
  bool IsInFeeds() const {
    return members_.current() == RequestMembers::kInstances ||
           members_.current() == RequestMembers::kInputs;
  }

  absl::Status BeginFeeds() {
    request_.is_by_rows = members_.has(RequestMembers::kInstances);
    if (request_.is_by_rows && members_.has(RequestMembers::kInputs))
      return InvalidArgument("give 'instances' or 'inputs', not both");
    if (!assumed_name_) assumed_name_ = name();
    const auto signature = ChooseSignature(signatures_, *assumed_name_);
    error_ = signature.status();
    if (!error_.ok()) return absl::OkStatus();
    request_.signature = *signature;
    feeds_ = std::make_unique<FeedsSink>(request_.signature->second,
                                         request_.is_by_rows);
    return absl::OkStatus();
  }

  const Signatures& signatures_;
  std::optional<std::string> assumed_name_;
  RequestMembers members_;
  std::unique_ptr<FeedsSink> feeds_;
  JsonRequest request_;
  absl::Status error_;
};

// The token decides the kind of a feature, whose values must agree on it.
absl::Status AddFeatureValue(const JsonToken& token,
                             pb::Example::Feature& feature) {
  const auto kind = feature.kind_case();
  if (token.kind == JsonToken::kString || token.kind == JsonToken::kBase64) {
    TROUPE_ASSIGN_OR_RETURN(std::string bytes, token.Bytes());
    feature.mutable_bytes_list()->add_value(std::move(bytes));
  } else if (token.kind == JsonToken::kBool) {
    feature.mutable_int64_list()->add_value(token.text == "true" ? 1 : 0);
  } else if (token.kind != JsonToken::kNumber) {
    return InvalidArgument(token.Describe(), " cannot be among its values");
  } else if (IsJsonInteger(token.text)) {
    int64_t value = 0;
    if (!ReadJsonNumber(token.text, value))
      return InvalidArgument(token.Describe(), " does not fit in int64");
    feature.mutable_int64_list()->add_value(value);
  } else {
    float value = 0;
    ReadJsonNumber(token.text, value);
    feature.mutable_float_list()->add_value(value);
  }
  if (kind == pb::Example::Feature::KIND_NOT_SET || kind == feature.kind_case())
    return absl::OkStatus();
  return InvalidArgument(token.Describe(),
                         " is not of the kind of the values before it; 1 is an "
                         "integer, and 1.0 a float");
}

class ExamplesSink final : public JsonSink {
 public:
  absl::Status Take(const JsonToken& token) override {
    TROUPE_RETURN_IF_ERROR(members_.Take(token));
    if (token.depth == 1 && token.kind == JsonToken::kKey)
      return absl::OkStatus();
    if (members_.current() == RequestMembers::kContext)
      return Annotate(TakeExample(token, token.depth - 1, context_), "context");
    if (members_.current() != RequestMembers::kExamples)
      return absl::OkStatus();
    if (token.depth == 1) {
      if (token.kind == JsonToken::kBeginList ||
          token.kind == JsonToken::kEndList)
        return absl::OkStatus();
      return InvalidArgument("'examples' must be a list, not ",
                             token.Describe());
    }
    if (token.depth == 2 && token.kind != JsonToken::kEndObject)
      examples_.emplace_back();
    const absl::Status status =
        TakeExample(token, token.depth - 2, examples_.back());
    if (status.ok()) return status;
    return Annotate(status,
                    absl::StrCat("examples[", examples_.size() - 1, "]"));
  }

  const std::string& name() const { return members_.signature(); }

  absl::StatusOr<Tensor> Finish() {
    if (!members_.has(RequestMembers::kExamples))
      return InvalidArgument("the body needs 'examples'");
    return JoinExamples(std::move(examples_), context_);
  }

 private:
  // `depth` counts from the example's own braces, after which it is stored.
  absl::Status TakeExample(const JsonToken& token, int depth,
                           std::string& stored) {
    if (depth > 0) return TakeFeature(token, depth);
    if (token.kind == JsonToken::kBeginObject) return absl::OkStatus();
    if (token.kind == JsonToken::kBase64) {  // Here "b64" names a feature.
      TROUPE_RETURN_IF_ERROR(TakeFeature({JsonToken::kKey, 0, "b64"}, 1));
      TROUPE_RETURN_IF_ERROR(
          TakeFeature({JsonToken::kString, 0, token.text}, 1));
    } else if (token.kind != JsonToken::kEndObject) {
      return InvalidArgument("it must be an object, not ", token.Describe());
    }
    stored = example_.SerializeAsString();
    example_.Clear();
    return absl::OkStatus();
  }

  absl::Status TakeFeature(const JsonToken& token, int depth) {
    auto& features = *example_.mutable_features()->mutable_feature();
    if (token.kind == JsonToken::kKey) {
      features.Add()->set_key(std::string(token.text));
      features.rbegin()->mutable_value();
      return absl::OkStatus();
    }
    if (depth == 1 && (token.kind == JsonToken::kBeginList ||
                       token.kind == JsonToken::kEndList))
      return absl::OkStatus();
    pb::Example::Features::FeatureEntry& feature = *features.rbegin();
    const absl::Status status =
        AddFeatureValue(token, *feature.mutable_value());
    if (status.ok()) return status;
    return Annotate(status, "feature " + Quoted(feature.key()));
  }

  RequestMembers members_;
  pb::Example example_;
  std::string context_;
  std::vector<std::string> examples_;
};

}  // namespace

absl::StatusOr<JsonRequest> ReadPredictJson(const std::string& body,
                                            const Signatures& signatures) {
  std::optional<PredictSink> sink(std::in_place, signatures, std::nullopt);
  TROUPE_RETURN_IF_ERROR(ReadJsonObject(body, *sink));
  if (sink->WasNamedTooLate()) {
    const std::string name = sink->name();
    sink.emplace(signatures, name);
    TROUPE_RETURN_IF_ERROR(ReadJsonObject(body, *sink));
  }
  return sink->Finish();
}

absl::StatusOr<JsonRequest> ReadExamplesJson(const std::string& body,
                                             const Signatures& signatures) {
  ExamplesSink sink;
  TROUPE_RETURN_IF_ERROR(ReadJsonObject(body, sink));
  JsonRequest request;
  TROUPE_ASSIGN_OR_RETURN(request.feeds.emplace_back(), sink.Finish());
  TROUPE_ASSIGN_OR_RETURN(request.signature,
                          ChooseSignature(signatures, sink.name()));
  return request;
}

}  // namespace troupe
