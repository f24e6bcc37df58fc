// Element types, and the typed arrays that match them.

export const TYPED_ARRAYS = {
  U8: Uint8Array,
  I8: Int8Array,
  U16: Uint16Array,
  I16: Int16Array,
  U32: Uint32Array,
  I32: Int32Array,
  U64: BigUint64Array,
  I64: BigInt64Array,
  F16: Float16Array,
  F32: Float32Array,
  F64: Float64Array,
};

/** The type of a tensor's elements, by its safetensors name. */
export type Dtype =
  | keyof typeof TYPED_ARRAYS
  | "BOOL"
  | "BF16"
  | "C64"
  | "F4"
  | "F6_E2M3"
  | "F6_E3M2"
  | "F8_E4M3"
  | "F8_E5M2"
  | "F8_E8M0"
  | "F8_E4M3FNUZ"
  | "F8_E5M2FNUZ";

export type TypedArray = (typeof TYPED_ARRAYS)[keyof typeof TYPED_ARRAYS]["prototype"];

export function dtypeOf(values: unknown): Dtype | undefined {
  return Object.entries(TYPED_ARRAYS).find(([, array]) => values instanceof array)?.[0] as Dtype | undefined;
}
