#ifndef TROUPE_RUNTIME_STABLEHLO_SAVED_WRITER_H_
#define TROUPE_RUNTIME_STABLEHLO_SAVED_WRITER_H_

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "runtime/stablehlo/saved/instruction.h"

namespace troupe::saved {

// Writes a module of one function, in MLIR's generic syntax for VHLO. A plug-in
// upgrades each op from the version that it was saved in, so no op needs a
// syntax of its own here.
//
// Types must be tokens or static tensors. The first error is kept in status(),
// and what is written after it means nothing.
class Writer {
 public:
  explicit Writer(size_t most_bytes) : most_bytes_(most_bytes) {}

  const absl::Status& status() const { return status_; }

  // Regions nest. Ops go to the innermost one that is open, and the outermost
  // is the function's body.
  Values OpenRegion(absl::Span<const Type> args);
  std::string CloseRegion(absl::Span<const Value> results);

  // `name` is VHLO's, and `regions` have come from CloseRegion.
  Values Write(absl::string_view name, absl::Span<const Value> operands,
               absl::Span<const NamedAttr> attrs,
               absl::Span<const Type> results,
               absl::Span<const std::string> regions = {});
  Value WriteOne(absl::string_view name, absl::Span<const Value> operands,
                 absl::Span<const NamedAttr> attrs, const Type& result) {
    return Write(name, operands, attrs, {result})[0];
  }

  // A saved tensor is written once, however often its function is called.
  Value Constant(const AttrPtr& tensor);

  // Closes the function's body, and gives the whole text.
  absl::StatusOr<std::string> Finish(absl::Span<const Value> results) &&;

 private:
  std::string TypeAlias(const Type& type);
  int IdOf(const Value& value);
  int WriteConstant(const AttrPtr& tensor);
  void AppendAttr(const Attr& attr, std::string& out);
  void Count(size_t bytes);

  const size_t most_bytes_;
  size_t bytes_ = 0;
  absl::Status status_;
  int next_id_ = 0;
  std::vector<Type> main_args_;
  std::string main_label_;
  std::string aliases_;
  std::string constants_;  // They start the body, where every region sees them.
  std::vector<std::string> open_;
  absl::flat_hash_map<std::string, std::string> alias_of_type_;
  absl::flat_hash_map<AttrPtr, int> id_of_saved_;
  absl::flat_hash_map<std::pair<std::string, Ints>, int> id_of_known_;
};

}  // namespace troupe::saved

#endif  // TROUPE_RUNTIME_STABLEHLO_SAVED_WRITER_H_
