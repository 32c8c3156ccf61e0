// What is known of each option besides its type: for the parser, the help and the stored files.
#pragma once

#include <map>
#include <span>

#include "base/json.h"
#include "config/values.h"

namespace flashcaps::config {

using Keys = std::vector<Key>;
// Some options, as a user would give them.
using Values = std::map<Key, Json>;

enum Mark : uint8_t {
  kCommon = 1,       // Its flag is in the short help.
  kLength = 4,       // It sets the run's length, in place of the others that do.
  kLocal = 8,        // It may differ between ranks, and when a run resumes.
  kMayChange = 16,   // It may differ when a run resumes.
  kIncidental = 32,  // Runs that differ only in such are repeats of one another.
  kLayoutHint = 64,  // It is a field of data::LayoutHints.
  kAnyCase = 128,    // Its text is a name, which is put in lower case.
};

// What another option must be, or must not be.
struct Condition {
  Key other;
  Json value;  // Or an array of values, any of which will do.
  bool equal = true;
};

struct Traits {
  const char* key = nullptr;  // If users know it by another name than its field's.
  double least = 0;
  double most = 0;
  std::vector<std::string> choices;
  const char* flag = nullptr;    // What the help calls the value of its flag, if it has a flag.
  std::vector<Condition> needs;  // It acts as meant only if all hold.
  const char* harm = nullptr;    // What it does if they do not, unless that is nothing.
  int marks = 0;
};

struct Option : Traits {
  Key id;
  const char* help;
  const char* type;  // "int", "float", "bool" or "str"
  Json (*get)(const Options& options);
  // Takes a JSON value and its text alike, so that files and flags obey the same rules. Throws UsageError.
  void (*assign)(const Option& self, Options& options, const Json& value);

  bool is(Mark mark) const { return (marks & mark) != 0; }
  void set(Options& options, const Json& value) const { assign(*this, options, value); }
  // Why it cannot act as meant beside the other options, if it cannot.
  std::optional<std::string> obstacle_in(const Options& options) const;
};

const Option& option(Key key);
// Null if none of `keys` has this name.
const Option* find_option(std::string_view name, std::span<const Key> keys);
// Those of run_options.inc, and then `model_keys`.
Keys run_keys(std::span<const Key> model_keys = {});

Json to_json(const Options& options, std::span<const Key> keys);
// Sets the options that a JSON object names, which must be among `keys`.
void assign(Options& options, const Json& values, std::span<const Key> keys);
Values values_of(const Options& options, std::span<const Key> keys);

// A value as the user would type it.
std::string as_typed(const Json& value);

}  // namespace flashcaps::config
