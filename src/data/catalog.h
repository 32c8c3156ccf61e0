#pragma once

#include <unordered_map>

#include "data/labels.h"
#include "data/reading.h"
#include "data/source.h"
#include "data/targets/targets.h"

namespace flashcaps::data {

// Distinct names, numbered as they come.
class Names {
 public:
  int32_t number_of(const std::string& name);
  const std::vector<std::string>& all() const { return names_; }

 private:
  std::unordered_map<std::string, int32_t> numbers_;
  std::vector<std::string> names_;
};

// What a reading finds: which images there are and what is said of them. None has been read yet.
struct Catalog {
  struct Entry {
    int32_t source;
    int32_t index;  // In its source.
    int32_t label;  // -1 if the data has none.
    int32_t group;  // -1 for none.
    Role role;
  };

  // Values that may tell which images belong together.
  struct Ids {
    Names names;
    std::vector<int32_t> of_entry;  // -1 for none. It may end before the entries do.

    void set(size_t entry, const std::string& value);
  };

  // As a key of `possible_ids`: the folders that stand above the classes.
  static constexpr const char* kOuterFolders = "/";
  // As such a key too: the column that tells what each image was made from, if it is a shrunk copy.
  static constexpr const char* kChecksums = "source_sha256";

  Reading reading;
  std::vector<ImageSource> sources;
  std::vector<Entry> entries;
  Names labels;
  size_t plain_labels = 0;       // Those that cannot be lists.
  bool labels_in_order = false;  // Their numbers already follow the data's own list of classes.
  Names groups;
  std::string groups_inferred_from;         // Empty if the data names its groups, or has none.
  std::map<std::string, Ids> possible_ids;  // By the name of their column or array.
  std::vector<std::string> warnings;
  std::string way_to_confirm;        // What to tell a user who wants this reading although a check refutes it.
  int64_t missing_files = 0;         // Among the entries.
  int64_t faulty_rows = 0;           // They have no entries.
  std::string label_separator;       // Empty unless an image may have several labels; see label_lists.h.
  bool holds_numbers = false;        // As its labels.
  std::shared_ptr<Targets> targets;  // By entry; null if the targets are classes.
  // For find_label_lists(). Messages about the first image whose columns or rows give it several labels or none, with
  // the number of such images; and about the first with an empty cell.
  std::pair<std::string, int64_t> images_with_lists;
  std::string first_without_label;

  // How many images it accounts for.
  int64_t size() const { return std::ssize(entries) - missing_files + faulty_rows; }
  // Its path from the data's root; empty unless the image is a file.
  std::string file_of(const Entry& entry) const;
  // By the labels' numbers.
  std::vector<int64_t> label_counts() const;
  bool has_several_splits() const;
  // The labels or, if those are lists, their distinct parts.
  std::vector<std::string> classes() const;
  void count_list(const std::string& message);

  // For the images, in their order, of the source that is added next.
  void add_entry(const std::string& label, Role role, const std::string& group = "");
  // A label's number.
  int32_t add_label(const std::string& label);

  // `names` are by the labels' numbers, which change. Labels that get one name merge, and unused ones go.
  void rename_labels(const std::vector<std::string>& names);
  // Once all entries are there: merges equal numbers, and leaves out a test split whose labels are hidden.
  void settle_labels();
  // Renames each of classes(), in their order.
  void rename_classes(const std::vector<std::string>& names);
};

}  // namespace flashcaps::data
