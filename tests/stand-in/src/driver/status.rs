//! The result codes. HIP gives these the same numbers.

use std::ffi::CStr;

pub type Result<T = ()> = std::result::Result<T, Status>;

macro_rules! statuses {
    ($($name:ident = $code:literal, $cuda:literal, $hip:literal;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq)]
        pub enum Status { $($name = $code,)* }

        /// CUDA's and HIP's names for a code.
        pub fn names(code: i32) -> Option<(&'static CStr, &'static CStr)> {
            match code {
                0 => Some((c"CUDA_SUCCESS", c"hipSuccess")),
                $($code => Some(($cuda, $hip)),)*
                _ => None,
            }
        }
    };
}

statuses! {
    InvalidValue = 1, c"CUDA_ERROR_INVALID_VALUE", c"hipErrorInvalidValue";
    OutOfMemory = 2, c"CUDA_ERROR_OUT_OF_MEMORY", c"hipErrorOutOfMemory";
    NotInitialized = 3, c"CUDA_ERROR_NOT_INITIALIZED", c"hipErrorNotInitialized";
    Deinitialized = 4, c"CUDA_ERROR_DEINITIALIZED", c"hipErrorDeinitialized";
    StubLibrary = 34, c"CUDA_ERROR_STUB_LIBRARY", c"hipErrorUnknown";
    NoDevice = 100, c"CUDA_ERROR_NO_DEVICE", c"hipErrorNoDevice";
    InvalidDevice = 101, c"CUDA_ERROR_INVALID_DEVICE", c"hipErrorInvalidDevice";
    InvalidContext = 201, c"CUDA_ERROR_INVALID_CONTEXT", c"hipErrorInvalidContext";
    InvalidHandle = 400, c"CUDA_ERROR_INVALID_HANDLE", c"hipErrorInvalidHandle";
    IllegalState = 401, c"CUDA_ERROR_ILLEGAL_STATE", c"hipErrorIllegalState";
    NotFound = 500, c"CUDA_ERROR_NOT_FOUND", c"hipErrorNotFound";
    NotReady = 600, c"CUDA_ERROR_NOT_READY", c"hipErrorNotReady";
    IllegalAddress = 700, c"CUDA_ERROR_ILLEGAL_ADDRESS", c"hipErrorIllegalAddress";
    ContextIsDestroyed = 709, c"CUDA_ERROR_CONTEXT_IS_DESTROYED", c"hipErrorContextIsDestroyed";
    NotSupported = 801, c"CUDA_ERROR_NOT_SUPPORTED", c"hipErrorNotSupported";
    CaptureUnsupported = 900, c"CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", c"hipErrorStreamCaptureUnsupported";
    CaptureInvalidated = 901, c"CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", c"hipErrorStreamCaptureInvalidated";
    CaptureMerge = 902, c"CUDA_ERROR_STREAM_CAPTURE_MERGE", c"hipErrorStreamCaptureMerge";
    CaptureUnmatched = 903, c"CUDA_ERROR_STREAM_CAPTURE_UNMATCHED", c"hipErrorStreamCaptureUnmatched";
    CaptureIsolation = 905, c"CUDA_ERROR_STREAM_CAPTURE_ISOLATION", c"hipErrorStreamCaptureIsolation";
    CaptureImplicit = 906, c"CUDA_ERROR_STREAM_CAPTURE_IMPLICIT", c"hipErrorStreamCaptureImplicit";
    CapturedEvent = 907, c"CUDA_ERROR_CAPTURED_EVENT", c"hipErrorCapturedEvent";
    CaptureWrongThread = 908, c"CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD", c"hipErrorStreamCaptureWrongThread";
    StreamDetached = 917, c"CUDA_ERROR_STREAM_DETACHED", c"hipErrorUnknown";
}
