#include "runtime/io/text_tokens.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <algorithm>

#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "runtime/core/status.h"
#include "runtime/io/protos/error_collectors.h"

namespace troupe {
namespace {

using google::protobuf::io::Tokenizer;

void ForEachToken(absl::string_view text,
                  absl::FunctionRef<void(const Tokenizer::Token&)> visit) {
  google::protobuf::io::ArrayInputStream input(text.data(),
                                               static_cast<int>(text.size()));
  TextErrors errors;  // The parser has been over the text, and reported them.
  Tokenizer tokens(&input, &errors);
  tokens.set_comment_style(Tokenizer::SH_COMMENT_STYLE);
  tokens.set_allow_f_after_float(true);
  while (tokens.Next()) visit(tokens.current());
}

// Spares most large graphs a second pass of the tokenizer.
bool MayHoldOctal(absl::string_view text) {
  for (size_t i = 1; i + 2 < text.size(); ++i) {
    if (text[i] == '0' && absl::ascii_isdigit(text[i + 1]) &&
        absl::ascii_isdigit(text[i + 2]) && !absl::ascii_isalnum(text[i - 1]) &&
        text[i - 1] != '.' && text[i - 1] != '\\')
      return true;
  }
  return false;
}

}  // namespace

absl::Status CheckNoOctal(absl::string_view text, const std::string& source) {
  absl::Status status;
  if (!MayHoldOctal(text)) return status;
  ForEachToken(text, [&](const Tokenizer::Token& token) {
    const std::string& word = token.text;
    if (token.type != Tokenizer::TYPE_INTEGER || word[0] != '0' ||
        !std::ranges::all_of(word, absl::ascii_isdigit))
      return;
    // One digit means the same in both bases.
    const size_t start = word.find_first_not_of('0');
    if (start >= word.size() - 1) return;
    status.Update(
        InvalidArgument(source, ":", token.line + 1, ":", token.column + 1,
                        ": ", word, " would be read as an octal number; for ",
                        word.substr(start), ", leave out the leading zero"));
  });
  return status;
}

void AddTokens(absl::string_view text, Crc32c& checksum) {
  ForEachToken(text, [&](const Tokenizer::Token& token) {
    std::string word = token.text;
    if (word == ":" || word == "," || word == ";") return;
    if (token.type == Tokenizer::TYPE_STRING) {
      word = "\"";
      Tokenizer::ParseStringAppend(token.text, &word);
    }
    checksum.Add(BytesOfValue(uint64_t{word.size()})).Add(word);
  });
}

}  // namespace troupe
