// Decodes a module's tables of types and attributes.
#ifndef TROUPE_RUNTIME_STABLEHLO_SAVED_ENTRIES_H_
#define TROUPE_RUNTIME_STABLEHLO_SAVED_ENTRIES_H_

#include <memory>
#include <vector>

#include "runtime/stablehlo/saved/module.h"

namespace troupe::saved {

// One type or attribute, in the encoding of its dialect.
struct EncodedEntry {
  absl::string_view dialect;
  absl::string_view bytes;
  bool is_binary = false;  // Otherwise it is MLIR text, which is not read.
};

struct Entries {
  std::vector<std::unique_ptr<const Type>> types;
  std::vector<AttrPtr> attrs;
};

// An entry whose encoding is unknown is given the kind kUnsupported. Only one
// that breaks a known encoding is an error.
absl::StatusOr<Entries> DecodeEntries(
    absl::Span<const EncodedEntry> types, absl::Span<const EncodedEntry> attrs,
    absl::Span<const absl::string_view> strings);

}  // namespace troupe::saved

#endif  // TROUPE_RUNTIME_STABLEHLO_SAVED_ENTRIES_H_
