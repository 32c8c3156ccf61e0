// What the user can say about where things are in arrays and tables, and the words by which we guess otherwise.
#pragma once

#include <optional>

#include "base/json.h"

namespace flashcaps::data {

// As a groups_key.
inline constexpr const char* kNoGroups = "none";

// As a label_separator.
inline constexpr const char* kNoSeparator = "none";

inline constexpr char kAfterNumber = ';';

// Each is empty if it is left to us.
struct LayoutHints {
  std::string images_key;
  std::string labels_key;
  std::string groups_key;
  std::string axes;
  std::string layout;
  int64_t image_values = 0;  // In an image as it was given, by which a row of an array is known for a flattened one.
  std::string label_separator;
  std::string label_pattern;
  std::string group_pattern;
  std::string task;              // A model remembers it only if it has no classes to answer with.
  std::string ignore_value;      // Of masks.
  int64_t tile = -1;             // Of masks: 0 for no tiles, and -1 leaves it to us.
  std::vector<uint8_t> palette;  // Of the masks that a model learnt from.
  int64_t rate = 0;              // Of the sounds that a model learnt from, in values a second.
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(LayoutHints, images_key, labels_key, groups_key, axes, layout,
                                                image_values, label_separator, label_pattern, group_pattern, task,
                                                ignore_value, tile, palette, rate)
FLASHCAPS_ALSO_ORDERED(LayoutHints, images_key, labels_key, groups_key, axes, layout, image_values, label_separator,
                       label_pattern, group_pattern, task, ignore_value, tile, palette, rate)

enum class Expected : uint8_t { kEither, kImages, kSignals };

struct ReadOptions {
  LayoutHints given;
  // What a model was trained with, and its channels and classes. They apply only to data that they fit.
  LayoutHints remembered;
  int64_t model_channels = 0;
  std::vector<std::string> model_classes;
  Expected expects = Expected::kEither;
  bool ignores_groups = false;
  // Leaves EMNIST as it is stored, on its side, for a model that learnt it so.
  bool keeps_emnist_turned = false;
  // To resume a run whose reading kept masks that have no mark, or missed the splits that a table gives.
  bool repeats_a_run = false;
  // To resume a run that took all masks and any other folder for classes.
  bool takes_every_folder = false;
  // The reading is only wanted as a draft, for the user to correct.
  bool is_draft = false;

  // The labels are values, and each is followed by kAfterNumber.
  bool reads_numbers = false;

  // Whether the reading stands whatever the checks find.
  bool is_confirmed() const { return !(given.layout + remembered.layout).empty() || repeats_a_run || is_draft; }

  // The squeezed names to look for, the best first: the given one alone, or else the remembered and the usual ones.
  std::vector<std::string> names(std::string LayoutHints::* key, std::vector<std::string> usual) const;
  std::vector<std::string> label_names() const;
  std::vector<std::string> group_names() const;
};

// In lower case, without ASCII punctuation or spaces: "File Name" and "file_name" become the same.
std::string squeezed(std::string_view name);

// Whether a label is what programs write where they have no value.
bool is_missing(const std::string& text);

// What an image is for. Model files store these numbers.
enum class Role : uint8_t { kTrain, kVal, kTest, kUnused };
const char* split_name(Role role);

// For "Train", "validation", "t10k" and the like.
std::optional<Role> role_of_word(std::string_view word);
// For a name with such a word in it: "mnist_test.csv", "train_32x32.mat".
std::optional<Role> role_in_name(std::string_view name);

}  // namespace flashcaps::data
