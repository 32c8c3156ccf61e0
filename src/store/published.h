// Backbones that others have trained, as timm and `transformers` store them.
#pragma once

#include "store/weights.h"

namespace flashcaps::store {

// Gives one of the JSON files that go with the weights; an empty object if there is none.
using ReadBeside = std::function<Json(const char* name)>;

// The defaults that a published backbone brings.
struct PublishedKind {
  config::Values head;
  config::Values training;  // These hold too once it has the head of an earlier run.
};
const PublishedKind& published_kind(const std::string& name);

// Throws if their config.json describes a network that no backbone is. `name` is for messages.
void require_known_architecture(const std::string& name, const ReadBeside& read);

// Part of another network would fit too, and give poor features in silence. So the backbone must match exactly.
Weights from_published_file(const std::string& name, const io::TensorFile& file, const ReadBeside& read);

}  // namespace flashcaps::store
