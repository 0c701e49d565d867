// Printing StableHLO text. ops.h has the operations.
#ifndef TROUPE_RUNTIME_STABLEHLO_BUILDER_H_
#define TROUPE_RUNTIME_STABLEHLO_BUILDER_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "runtime/core/status.h"
#include "runtime/stablehlo/tensor_type.h"

namespace troupe::hlo {

class Builder;
struct Definition;

// A tensor in the module that is being printed. It is a cheap handle, which its
// builder must outlive. Constants with the same elements are the same value.
class Value {
 public:
  Value() = default;  // Stands for none.

  explicit operator bool() const { return builder_ != nullptr; }
  bool operator==(const Value&) const = default;

  Builder& builder() const { return *builder_; }
  int id() const { return id_; }  // Later values have higher ones.
  const Definition& definition() const;
  const TensorType& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return type().rank(); }
  int64_t size() const { return type().size(); }
  // An axis that it lacks has size one, so that a failed builder can go on.
  int64_t dim(int64_t axis) const {
    return axis >= 0 && axis < rank() ? shape()[axis] : 1;
  }

  bool is_constant() const;
  // The element of a constant that is one int32, int64 or bool.
  std::optional<int64_t> AsInt() const;

 private:
  friend class Builder;
  Value(Builder* builder, int id) : builder_(builder), id_(id) {}

  Builder* builder_ = nullptr;
  int id_ = 0;
};

struct Definition {
  TensorType type;
  Tensor constant;  // No value unless it is a constant.
  // What computes it, if anything: the op's name, attributes and operands.
  std::string op;
  std::string attributes;
  std::vector<Value> operands;
  bool is_used = false;
};

inline const TensorType& Value::type() const { return definition().type; }
inline bool Value::is_constant() const {
  return definition().constant.has_value();
}

// Lines of operations, with the values that they start from.
struct Block {
  std::vector<Value> arguments;
  std::string text;
};

// Prints one module. What cannot be expressed fails the builder, which keeps
// the first reason and goes on giving stand-in values, so that a caller checks
// once. It belongs to one thread.
class Builder {
 public:
  // A constant with more elements is a parameter, and is not printed.
  static constexpr int64_t kMostPrinted = 256;

  // While one exists, operations go to the end of its block. A block that no
  // operation takes as a region is not printed.
  class Scope {
   public:
    Scope(Builder& builder, Block& block)
        : builder_(builder), outer_(std::exchange(builder.block_, &block)) {}
    ~Scope() { builder_.block_ = outer_; }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Builder& builder_;
    Block* const outer_;
  };

  struct Parameter {
    Value value;
    std::optional<int> aliased_result;  // The result that may take its memory.
  };

  Builder() = default;
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  // A value that the module or a block is given.
  Value Argument(TensorType type);
  Value Constant(const Tensor& tensor);
  Value Scalar(DType dtype, double number);
  Value Integer(DType dtype, int64_t number);

  // `op` has its dialect, as in "stablehlo.add".
  Value Emit(absl::string_view op, const std::vector<Value>& operands,
             TensorType type, std::string attributes = "",
             const std::vector<Block>& regions = {});
  std::vector<Value> EmitMany(absl::string_view op,
                              const std::vector<Value>& operands,
                              const std::vector<TensorType>& types,
                              std::string attributes = "",
                              const std::vector<Block>& regions = {});
  // Ends the current block, which is a region.
  void Return(const std::vector<Value>& results) {
    EmitMany("stablehlo.return", results, {});
  }

  // Gives a stand-in, a scalar of the type.
  Value Fail(const std::string& reason, DType dtype = DType::kFloat);
  const absl::Status& status() const { return status_; }
  absl::Status TakeStatus() { return std::exchange(status_, absl::OkStatus()); }

  int next_id() const { return static_cast<int>(definitions_.size()); }

  // Ends the module's function. Then `large_constants` is complete, and each
  // definition says whether it is used.
  void Finish(const std::vector<Value>& results);
  const std::vector<Value>& large_constants() const { return large_constants_; }
  // `parameters` are the used arguments of the module, and its large constants.
  std::string Print(const std::vector<Parameter>& parameters) const;

 private:
  friend class Value;

  std::string Use(const std::vector<Value>& operands);

  std::deque<Definition> definitions_;
  absl::flat_hash_map<std::string, int> constants_;  // By type and elements.
  std::vector<Value> large_constants_;
  std::string
      printed_constants_;  // They come first, where all blocks see them.
  Block function_;
  Block* block_ = &function_;
  std::vector<Value> results_;
  absl::Status status_;
};

inline const Definition& Value::definition() const {
  return builder_->definitions_[id_];
}

// "array<i64: 1, 2>" and "[1, 2]", for attributes.
std::string ArrayText(absl::Span<const int64_t> items);
std::string ListText(absl::Span<const int64_t> items);

}  // namespace troupe::hlo

#endif  // TROUPE_RUNTIME_STABLEHLO_BUILDER_H_
