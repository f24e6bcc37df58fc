/// Values as CBOR, in which a handle is a tag around an index into a side list. All SDKs share this format.
#pragma once

#include "values.h"

/// The top three bits of an item's first byte.
typedef enum { UNSIGNED, NEGATIVE, BYTE_STRING, TEXT_STRING, ARRAY, MAP, TAG, SIMPLE } cbor_major;

/// Its low five bits. From ONE_BYTE on, they say that the argument follows in 1, 2, 4 or 8 bytes.
enum { SIMPLE_FALSE = 20, SIMPLE_TRUE, SIMPLE_NULL, ONE_BYTE = 24, EIGHT_BYTES = 27 };

/// The tag of a handle is FIRST_TAG, whose first three bytes spell `rdt`, plus its side list.
typedef enum { TENSORS, REFS, ACTORS, FETCHED, SIDES } side;
enum { FIRST_TAG = 0x72647400 };

/// The tag around a group, which is an array of its id and its size.
enum { GROUP_TAG = 0x72647404 };

/// Hands a value to the host. With `fetch`, it is a call's arguments, and the refs among them are listed there.
rdt_error rdt__encode(wit_option_handle *packed, rdt_value value, buffer *fetch);

/// Like rdt__encode for a call's arguments, but those that mention no handle stay a bare payload, and `packed` is left
/// empty. That saves the two host calls that make and drop a value.
rdt_error rdt__encode_arguments(wit_option_handle *packed, buffer *payload, rdt_value arguments, buffer *fetch);

/// A payload in `f0`, and in `f1` the host's value, which one that mentions no handle need not have.
typedef wit_tuple_list_u8_option_handle contents;
typedef wit_list_tuple_list_u8_option_handle contents_list;

void rdt__drop_contents(contents *packed);

/// Declares empty contents that are dropped with their block.
#define CONTENTS(name) [[gnu::cleanup(rdt__drop_contents)]] contents name = {}

/// Reads a value into the innermost scope. Only a call's arguments mention `fetched` objects.
rdt_error rdt__decode(rdt_value *value, contents packed, contents_list fetched);

/// The host's handle for put options, or none for the defaults.
rdt_error rdt__put_options(wit_option_handle *handle, rdt_put_options options);
