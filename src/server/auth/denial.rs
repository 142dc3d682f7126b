//! A refusal, in the terms of gRPC and of HTTP.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use http::{HeaderValue, StatusCode, header};
use serde_json::json;
use tonic::{Code, Status};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("{0}")]
    Unauthenticated(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("too many credentials are being checked; try again")]
    Busy,
    #[error("the token cannot be checked, since asking the API server fails; the server's log says why")]
    Unavailable,
}

impl From<Denial> for Status {
    fn from(denial: Denial) -> Self {
        let code = match denial {
            Denial::Unauthenticated(_) => Code::Unauthenticated,
            Denial::Forbidden(_) => Code::PermissionDenied,
            Denial::Busy | Denial::Unavailable => Code::Unavailable,
        };
        Self::new(code, denial.to_string())
    }
}

impl IntoResponse for Denial {
    fn into_response(self) -> Response {
        let retry = Some([(header::RETRY_AFTER, HeaderValue::from_static("1"))]);
        let (status, reason, advice) = match self {
            Self::Unauthenticated(_) => {
                let challenge = [(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))];
                (StatusCode::UNAUTHORIZED, "Unauthorized", Some(challenge))
            }
            Self::Forbidden(_) => (StatusCode::FORBIDDEN, "Forbidden", None),
            Self::Busy => (StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", retry),
            Self::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "Unavailable", retry),
        };
        (status, advice, Json(json!({"reason": reason, "message": self.to_string()}))).into_response()
    }
}
