//! The statements that an annotation becomes, with timing and under `--cfg gpu_timed_off`.
//!
//! `$site` is the fields that the constant options set, and `$describe` is the closure that
//! evaluates the others. The rules are `guard` for a scope, `call` for a plain function, `future` for
//! an `async fn`, and `opaque` and `boxed` for a plain function that returns `impl Future` or
//! `Pin<Box<dyn Future>>`.

/// A `Site` for this place in the source, with some of its fields set.
#[doc(hidden)]
#[macro_export]
macro_rules! __gpu_timed_site {
    ($function:expr, $($field:ident = $value:expr,)*) => {{
        let mut __gpu_timed_site =
            $crate::__private::Site::new($function, ::core::file!(), ::core::line!());
        $(__gpu_timed_site.$field = $value;)*
        __gpu_timed_site
    }};
}

#[cfg(not(gpu_timed_off))]
#[doc(hidden)]
#[macro_export]
macro_rules! __gpu_timed {
    (guard $site:tt $describe:tt) => {
        $crate::__gpu_timed!(begin [$crate::__private::enter] $site $describe)
    };
    (call $loan:ident $site:tt $describe:tt) => {
        let $loan = $crate::__private::Loan::new();
        let __gpu_timed_guard = $crate::__gpu_timed!(guard $site $describe);
    };
    (future $loan:ident $site:tt $describe:tt [$($hold:tt)*] $body:tt) => {{
        // An async block has no declared type for `?` and `return` to convert to. These two
        // returns, which never run, give it the function's.
        let __gpu_timed_output = $crate::__private::Output::new();
        if false {
            return __gpu_timed_output.value();
        }
        #[allow(clippy::async_yields_async)]
        let __gpu_timed_future = $crate::__private::Timed::start(move |__gpu_timed_task, $loan| {
            *__gpu_timed_task =
                $crate::__gpu_timed!(begin [$crate::__private::Task::start] $site $describe);
            async move {
                $($hold)*
                if false {
                    return __gpu_timed_output.value();
                }
                $body
            }
        });
        __gpu_timed_future.await
    }};
    (opaque $loan:ident $site:tt $describe:tt [$($hold:tt)*] $body:tt) => {{
        let $loan = $crate::__private::Loan::new();
        let __gpu_timed_task =
            $crate::__gpu_timed!(begin [$crate::__private::Task::start] $site $describe);
        $crate::__private::Timed::opaque(__gpu_timed_task, $loan, move || {
            $($hold)*
            $body
        })
    }};
    (boxed $loan:ident $site:tt $describe:tt [$($hold:tt)*] $body:tt) => {{
        let __gpu_timed_output = $crate::__private::Output::new();
        if false {
            return __gpu_timed_output.value();
        }
        let $loan = $crate::__private::Loan::new();
        let __gpu_timed_task =
            $crate::__gpu_timed!(begin [$crate::__private::Task::start] $site $describe);
        $crate::__private::Timed::boxed(__gpu_timed_task, $loan, __gpu_timed_output, move || {
            $($hold)*
            $body
        })
    }};
    (begin [$($begin:tt)*] [$($site:tt)*] [$($describe:tt)*]) => {{
        use $crate::__private::methods::*;
        fn __gpu_timed() {}
        static __GPU_TIMED_SITE: $crate::__private::Site =
            $crate::__gpu_timed_site!(|| $crate::__private::path_of(&__gpu_timed), $($site)*);
        $crate::__private::submit!($crate::__private::Listed(&__GPU_TIMED_SITE));
        $($begin)*(&__GPU_TIMED_SITE, $crate::__private::describe($($describe)*))
    }};
}

#[cfg(gpu_timed_off)]
#[doc(hidden)]
#[macro_export]
macro_rules! __gpu_timed {
    (guard $site:tt $describe:tt) => {{
        $crate::__gpu_timed!(call __gpu_timed_loan $site $describe);
        const { $crate::__private::inert_guard() }
    }};
    (call $loan:ident [$($site:tt)*] [$($describe:tt)*]) => {
        // Checked by the compiler, and then dropped even in a build without optimisation.
        if false {
            use $crate::__private::methods::*;
            const _: $crate::__private::Site = $crate::__gpu_timed_site!(|| "", $($site)*);
            let $loan = $crate::__private::Loan::new();
            let _ = $crate::__private::describe($($describe)*);
        }
    };
    ($rule:ident $loan:ident $site:tt $describe:tt $hold:tt $body:tt) => {{
        $crate::__gpu_timed!(call $loan $site $describe);
        $body
    }};
}
